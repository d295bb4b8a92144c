//! The commands that walk a subtree.

use rookery::client::{Acl, CreateOptions, Permissions};

use crate::support::Site;

fn small_tree() -> Site {
    let site = Site::new();
    site.create(["/t", "/t/b", "/t/a", "/t/a/y", "/t/a/x", "/t/b/x"], b"12");
    site.client.create("/t/b/lock", "holder", &CreateOptions::EPHEMERAL).wait().unwrap();
    site
}

#[test]
fn tree_draws_and_du_adds_up() {
    let site = small_tree();
    let drawn = "/t\n├── a\n│   ├── x\n│   └── y\n└── b\n    ├── lock\n    └── x\n";
    assert_eq!(site.cli("tree /t").ok().text(), drawn);
    assert_eq!(site.cli("tree -d 1 /t").ok().text(), "/t\n├── a\n└── b\n");
    assert_eq!(site.cli("du /t").ok().text(), "6\t3\t/t/a\n10\t3\t/t/b\n18\t7\t/t\n");
    assert_eq!(site.cli("du -d 0 /t").ok().text(), "18\t7\t/t\n");
    site.cli("tree /none").fails(1, "Node does not exist: /none");
}

#[test]
fn find_applies_every_test() {
    let site = small_tree();
    assert_eq!(site.cli("find /t -name x").ok().text(), "/t/a/x\n/t/b/x\n");
    assert_eq!(site.cli("find /t -data old").ok().text(), "/t/b/lock\n");
    assert_eq!(site.cli("find /t -e").ok().text(), "/t/b/lock\n");
    assert_eq!(site.cli("find /t -name l* -data 12").ok().text(), "");
}

#[test]
fn a_closed_node_is_reported_and_the_walk_goes_on() {
    let site = small_tree();
    site.client.set_acl("/t/a", &[Acl::anyone(Permissions::ADMIN)], None).wait().unwrap();
    assert_eq!(
        site.cli("du /t").fails(1, "Insufficient permission : /t/a").text(),
        "10\t3\t/t/b\n12\t4\t/t\n"
    );
}

#[test]
fn a_refused_deleteall_has_zkclis_status_unless_it_is_strict() {
    let site = small_tree();
    site.client.set_acl("/t/a", &[Acl::anyone(Permissions::READ)], None).wait().unwrap();
    site.cli("deleteall /t").fails(0, "Failed to delete some node(s) in the subtree!");
    site.cli("-strict --json deleteall /t").fails(1, r#""code":"NoAuth","path":"/t/a/x""#);
    assert_eq!(site.client.count_descendants("/t").wait(), Ok(6));
}

#[test]
fn a_random_tree_is_walked_in_order_and_deleted() {
    let (site, mut random) = (Site::new(), fastrand::Rng::with_seed(7));
    let mut paths = vec!["/t".to_owned()];
    for number in 0..6000 {
        // Some nodes with more children than the walk asks for at once, and many with few.
        let parent = &paths[if random.bool() { random.usize(..paths.len()) } else { number % 3 }];
        paths.push(format!("{parent}/{number}"));
    }
    site.create(&paths, b"");
    paths.sort_by(|one, other| one.split('/').cmp(other.split('/')));
    assert!(site.cli("find /t").ok().text().lines().eq(&paths));
    assert_eq!(site.cli("ls -R /t").ok().text().lines().count(), paths.len());
    assert_eq!(site.cli("deleteall /t").ok().stderr, "");
    assert_eq!(site.client.exists("/t").wait(), Ok(None));
}

#[test]
fn depth_is_no_limit() {
    let site = Site::new();
    // So deep that a thousand of these paths do not fit in one request.
    site.create((1..=1500).map(|depth| "/d".repeat(depth)), b"x");
    assert_eq!(site.cli("du -d 0 /d").ok().text(), "1500\t1500\t/d\n");
    site.feed("-strict", "dump /d saved\ndeleteall /d\nload /e saved").ok();
    assert_eq!(site.client.exists("/d").wait(), Ok(None));
    assert_eq!(site.client.count_descendants("/e").wait(), Ok(1499));
}
