//! Which certificates are accepted, and what is said about the rest.

use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, CustomExtension, DnType, ExtendedKeyUsagePurpose,
    GeneralSubtree, IsCa, KeyUsagePurpose, NameConstraints, date_time_ymd,
};
use rustls::sign::{CertifiedKey, SigningKey};

use super::*;
use crate::net::tls::testing::authority;

const VERSIONS: [&str; 2] = ["TLSv1.2", "TLSv1.3"];

/// The subject that a server who trusts `trusted` sees when `caller` calls.
fn admit(caller: &Identity, trusted: &Identity) -> io::Result<String> {
    let own = Identity::new("localhost", None, |_| {});
    let (client, server) = (load(Role::Client, caller, &own, &[]), load(Role::Server, &own, trusted, &[]));
    Ok(connect(&client, &server, "localhost")?.1.peer_subject().unwrap())
}

fn named(names: &[&str]) -> impl FnOnce(&mut CertificateParams) + use<> {
    let names = CertificateParams::new(names.iter().map(|&name| name.to_owned()).collect::<Vec<_>>());
    |params| params.subject_alt_names = names.unwrap().subject_alt_names
}

#[test]
fn version_1_certificates_with_only_a_cn_work_in_both_protocols() {
    let root = Identity::root("root").into_version_1(None);
    let [ann, host] = ["ann", "localhost"].map(|name| root.issue(name).into_version_1(Some(&root)));
    for version in VERSIONS {
        let client = load(Role::Client, &ann, &root, &[("enabledProtocols", version)]);
        let (client, server) = connect(&client, &load(Role::Server, &host, &root, &[]), "localhost").unwrap();
        assert_eq!(client.peer_subject().unwrap(), "CN=localhost");
        assert_eq!(server.peer_subject().unwrap(), "CN=ann");
    }
}

#[test]
fn a_certificate_without_its_key_proves_nothing() {
    let root = Identity::root("root");
    let key_of = |tls: &Tls| tls.lock().stores.key.clone().unwrap();
    for version in VERSIONS {
        for role in [Role::Client, Role::Server] {
            let make = |role| load(role, &root.issue("localhost"), &root, &[("enabledProtocols", version)]);
            let (client, server) = (make(Role::Client), make(Role::Server));
            let pretender = if role == Role::Client { &client } else { &server };
            let other_key: std::sync::Arc<dyn SigningKey> = key_of(&make(role)).key.clone();
            let mismatched = CertifiedKey::new(key_of(pretender).cert.clone(), other_key);
            pretender.lock().stores.key = Some(mismatched.into());
            assert_fails(connect(&client, &server, "localhost"), "BadSignature");
        }
    }
}

#[test]
fn any_link_of_a_chain_may_be_the_trusted_one() {
    let root = Identity::root("root");
    let middle = Identity::new("middle", Some(&root), authority);
    let ann = middle.issue("ann");
    for trusted in [&root, &middle, &ann] {
        assert_eq!(admit(&ann, trusted).unwrap(), "CN=ann");
    }
    assert_fails(admit(&ann, &Identity::root("other")), "\"CN=root\", who is not in the trust store");
    assert_fails(admit(&ann, &Identity::root("root")), "not signed by its issuer's key");
    assert_fails(admit(&middle.issue("ann"), &ann), "not in the trust store");
}

#[test]
fn a_chain_has_at_most_16_intermediates() {
    let root = Identity::root("root");
    let below = |issuer: &Identity, depth: u8| Identity::new(&format!("ca{depth}"), Some(issuer), authority);
    let last = (2..=16).fold(below(&root, 1), |issuer, depth| below(&issuer, depth));
    assert_eq!(admit(&last.issue("ann"), &root).unwrap(), "CN=ann");
    assert_fails(admit(&below(&last, 17).issue("ann"), &root), "\"CN=ca1\", who is not in the trust store");
}

#[test]
fn a_chain_gets_at_most_24_signature_checks() {
    let (root, own) = (Identity::root("root"), Identity::new("localhost", None, |_| {}));
    let client = load(Role::Client, &root.issue("ann"), &own, &[]);
    // Each trusted authority of the issuer's name costs a check, and the right one comes last.
    let call = |checks: usize| {
        let namesakes: String = (1..checks).map(|_| Identity::root("root").certificate_pem()).collect();
        let stores = StoreFolder::new(&own, &root);
        stores.write("trust", namesakes + &root.certificate_pem());
        connect(&client, &stores.load(Role::Server, &[]).unwrap(), "localhost")
    };
    assert_eq!(call(24).unwrap().1.peer_subject().unwrap(), "CN=ann");
    assert_fails(call(25), "not signed by its issuer's key");
}

#[test]
fn only_an_authority_issues() {
    let root = Identity::root("root");
    for ann in [root.issue("ann"), root.issue("ann").into_version_1(Some(&root))] {
        assert_fails(admit(&ann.issue("admin"), &root), "not a certificate authority");
        assert_fails(admit(&ann.issue("admin"), &ann), "not a certificate authority");
    }
    let signer = Identity::new("signer", Some(&root), |params| {
        authority(params);
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    });
    assert_fails(admit(&signer.issue("ann"), &root), "lacks keyCertSign");
    let last = Identity::new("last", Some(&root), |params| {
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0))
    });
    admit(&last.issue("ann"), &root).unwrap();
    assert_fails(admit(&Identity::new("more", Some(&last), authority).issue("ann"), &root), "path length");
}

#[test]
fn dates_usages_and_critical_extensions_are_checked() {
    type Adjust = fn(&mut CertificateParams);
    let critical: Adjust = |params| {
        params.custom_extensions.push(CustomExtension::from_oid_content(&[1, 2, 3], vec![5, 0]));
        params.custom_extensions[0].set_criticality(true);
    };
    let cases: [(Adjust, &str, bool); 5] = [
        (|params| params.not_after = date_time_ymd(2020, 3, 4), "expired on Mar  4 00:00:00 2020", true),
        (|params| params.not_before = date_time_ymd(3000, 1, 1), "is not valid until", true),
        (critical, "unsupported critical extension, 1.2.3", true),
        (
            |params| params.key_usages = vec![KeyUsagePurpose::KeyEncipherment],
            "lacks digitalSignature",
            false,
        ),
        (
            |params| params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth],
            "lacks clientAuth",
            false,
        ),
    ];
    let root = Identity::root("root");
    for (adjust, expected, binds_issuers) in cases {
        assert_fails(admit(&Identity::new("ann", Some(&root), adjust), &root), expected);
        if binds_issuers {
            let middle = Identity::new("middle", Some(&root), |params| {
                authority(params);
                adjust(params);
            });
            assert_fails(admit(&middle.issue("ann"), &root), expected);
        }
    }
}

#[test]
fn name_constraints_bind_alternative_names_and_the_cn() {
    let root = Identity::new("root", None, |params| {
        authority(params);
        let network = GeneralSubtree::IpAddress(CidrSubnet::from_v4_prefix([10, 0, 0, 0], 8));
        params.name_constraints = Some(NameConstraints {
            permitted_subtrees: vec![GeneralSubtree::DnsName("zk.test".into()), network],
            excluded_subtrees: vec![GeneralSubtree::DnsName("vault.zk.test".into())],
        });
    });
    admit(&Identity::new("ann", Some(&root), named(&["a.zk.test", "10.1.2.3"])), &root).unwrap();
    admit(&root.issue("b.zk.test"), &root).unwrap();
    for name in ["azk.test", "11.1.2.3", "vault.zk.test", "*.zk.test"] {
        assert_fails(admit(&Identity::new("a.zk.test", Some(&root), named(&[name])), &root), "limits");
        assert_fails(admit(&root.issue(name), &root), "limits");
    }
}

#[test]
fn a_server_must_be_the_host_that_was_dialled() {
    let root = Identity::root("root");
    let client = load(Role::Client, &root.issue("ann"), &root, &[]);
    let cases: [(&str, &[&str], &str, bool); 9] = [
        ("ZK1.test", &[], "zk1.TEST", true),
        ("zk1.test", &[], "zk2.test", false),
        ("zk1.test", &["zk2.test"], "zk1.test", false),
        ("any", &["*.a.test"], "zk1.a.test", true),
        ("any", &["*.a.test"], "zk1.b.a.test", false),
        ("any", &["127.0.0.1"], "zk1.test", true),
        ("127.0.0.1", &[], "127.0.0.1", true),
        ("*.0.0.1", &[], "127.0.0.1", false),
        ("localhost", &[], "127.0.0.1", false),
    ];
    for (common, alternatives, host, matches) in cases {
        let server = load(Role::Server, &Identity::new(common, Some(&root), named(alternatives)), &root, &[]);
        match connect(&client, &server, host) {
            outcome if matches => drop(outcome.unwrap()),
            outcome => assert_fails(outcome, "does not match the host name"),
        }
    }
    let lax = load(Role::Client, &root.issue("ann"), &root, &[("hostnameVerification", "FALSE")]);
    connect(&lax, &load(Role::Server, &root.issue("zk1.test"), &root, &[]), "zk2.test").unwrap();
}

#[test]
fn a_member_checks_who_calls_it() {
    let root = Identity::root("root");
    let member = |name| load(Role::Member, &root.issue(name), &root, &[("allowReverseDnsLookup", "false")]);
    let call = |caller: &Tls, hosts: &[String]| {
        let (calling, accepted) = sockets();
        let calling = caller.connect(calling, "zk1.test", Ipv4Addr::LOCALHOST.into())?;
        shake(calling, member("zk1.test").accept_from(accepted, hosts, false)?)
    };
    call(&member("127.0.0.1"), &[]).unwrap();
    call(&member("zk2.test"), &["zk2.test".to_owned()]).unwrap();
    assert_fails(call(&member("app.test"), &["zk2.test".to_owned()]), "does not match the host name");
}

#[test]
fn client_auth_decides_whether_a_certificate_is_needed() {
    let root = Identity::root("root");
    let server = |mode| load(Role::Server, &root.issue("localhost"), &root, &[("clientAuth", mode)]);
    let ann = load(Role::Client, &root.issue("ann"), &root, &[]);
    let nobody = load(Role::Client, &root, &root, &[("keyStore.location", "")]);
    let stranger = load(Role::Client, &Identity::root("other").issue("ann"), &root, &[]);
    let subject =
        |client, mode| connect(client, &server(mode), "localhost").map(|(_, seen)| seen.peer_subject());
    assert_fails(subject(&nobody, "need"), "sent no certificate");
    assert_eq!(subject(&nobody, "want").unwrap(), None);
    assert_eq!(subject(&ann, "WANT").unwrap().unwrap(), "CN=ann");
    assert_fails(subject(&stranger, "want"), "not in the trust store");
    assert_eq!(subject(&ann, "none").unwrap(), None);
}

#[test]
fn a_subject_is_spelt_as_java_spells_it() {
    let ann = Identity::new(" Ann, \"A\"+B=é ", None, |params| {
        params.distinguished_name.push(DnType::OrganizationName, "#1");
        params.distinguished_name.push(DnType::CustomDnType(vec![2, 5, 4, 5]), "7");
    });
    assert_eq!(admit(&ann, &ann).unwrap(), r#"2.5.4.5=#0c0137,O=\#1,CN=\ Ann\, \"A\"\+B\=é\ "#);
}
