//! The audit log of a running server.

use rookery::client::{Acl, CreateOptions, Op, Permissions};

use crate::shared::eventually;
use crate::shared::request::set;
use crate::support::{Site, options};

/// Each line from its operation on.
fn events(site: &Site) -> Vec<String> {
    site.read("audit")
        .split_inclusive('\n')
        .filter_map(|line| line.strip_suffix('\n'))
        .map(|line| line.split_once("operation=").unwrap().1.replace('\t', " "))
        .collect()
}

#[test]
fn every_write_is_logged_once_with_its_caller_and_outcome() {
    let mut site = Site::new();
    let settings = format!("audit.enable=true\nauditlog.file={}", site.path("audit"));
    site.start(&settings);
    let client = site.connect(options().auth("digest", "ann:hunter2"));
    let (session, plain) = (client.session_id(), &CreateOptions::PERSISTENT);
    client.create("/e", "", &CreateOptions::EPHEMERAL.sequential()).wait().unwrap();
    client
        .multi([Op::check("/", None), Op::create("/a", "", plain), Op::set("/a", "", None)])
        .wait()
        .unwrap();
    client.multi([Op::delete("/a", None), Op::delete("/a", None)]).wait().unwrap_err();
    client.set_acl("/a", &[Acl::anyone(Permissions::READ)], None).wait().unwrap();
    client.set("/a", "", None).wait().unwrap_err();
    client.create("/a", "", plain).wait().unwrap_err();
    client.get("/a").wait().unwrap();
    client.sync("/a").wait().unwrap();
    client.delete("/a", None).wait().unwrap();
    client.close().wait().unwrap();
    site.server.stop();
    site.start(&settings);
    site.server.stop();

    let expected = [
        "serverStart result=success",
        "create znode=/e0000000000 znode_type=ephemeral_sequential result=success",
        "create znode=/a znode_type=persistent result=success",
        "setData znode=/a result=success",
        "multiOperation result=failure",
        "setAcl znode=/a acl=world:anyone:r result=success",
        "setData znode=/a result=failure",
        "create znode=/a znode_type=persistent result=failure",
        "delete znode=/a result=success",
        "ephemeralZNodeDeletionOnSessionCloseOrExpire znode=/e0000000000 result=success",
        "serverStop result=invoked",
        "serverStart result=success",
        "serverStop result=invoked",
    ];
    assert_eq!(events(&site), expected);
    let caller = format!("session={session:#x}\tuser=ann,127.0.0.1\tip=127.0.0.1\t");
    assert_eq!(site.read("audit").matches(&caller).count(), 8);
}

#[test]
fn hanging_up_keeps_no_write_out_of_the_log() {
    let mut site = Site::new();
    site.start(&format!("audit.enable=true\nauditlog.file={}", site.path("audit")));
    let (hasty, witness) = (site.connect(options()), site.connect(options()));
    let create = |_| hasty.create("/n", "", &CreateOptions::PERSISTENT.sequential()).send();
    (0..2000).map(create).collect::<Vec<_>>().swap_remove(0).wait().unwrap();
    hasty.detach();
    eventually("a line for each node", || {
        witness.sync("/").wait().unwrap();
        let created = witness.children("/").wait().unwrap().len() - 1;
        site.read("audit").matches("znode_type=persistent_sequential\tresult=success").count() == created
    });
}

#[test]
fn a_write_that_overload_turns_away_is_logged_at_once() {
    let mut site = Site::new();
    site.start(&format!(
        "audit.enable=true\nauditlog.file={}\nrequest_throttle_max_requests=1\nthrottled_op_wait_time=1\n\
         largeRequestThreshold=100\nlargeRequestMaxBytes=1000",
        site.path("audit")
    ));
    let count = |event: &str| events(&site).iter().filter(|line| *line == event).count();
    let mut wire = site.server.connect();
    wire.send((0..500).map(|_| set("/", "")));
    let throttled = (0..500).filter(|_| wire.reply().unwrap().error != 0).count();
    assert!(throttled > 0);
    wire.send([set("/large", "x".repeat(2000))]);
    eventually("a line for each write", || {
        ["/ result=failure", "/ result=success", "/large result=failure"]
            .map(|end| count(&format!("setData znode={end}")))
            == [throttled, 500 - throttled, 1]
    });
}
