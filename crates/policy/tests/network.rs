//! The decision function only: nothing is dialled.

use belljar_policy::{
    Policy, Profile,
    Verdict::{self, Allow, Ask, Deny},
};

fn policy(network: &str) -> Policy {
    Policy::from_yaml(&format!("network: {network}")).unwrap()
}

fn dial(policy: &Policy, name: Option<&str>, address: &str) -> Verdict {
    policy.network().decide_address(name, address.parse().unwrap(), &[]).verdict
}

#[test]
fn profiles_have_their_defaults() {
    let verdicts =
        Profile::ALL.map(|p| Policy::profile(p).network().decide(Some("example.com"), 443).verdict);
    assert_eq!(verdicts, [Allow, Ask, Deny, Allow]);
}

#[test]
fn reserved_addresses_are_refused_under_any_name() {
    let addresses = "127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.31.0.1 192.168.0.1 100.64.0.1 169.254.169.254 \
        169.254.0.9 168.63.129.16 224.0.0.1 255.255.255.255 [::1] [::] [fe80::1] [fd00:ec2::254] [fc00::1] \
        [ff02::1] [::ffff:127.0.0.1] [::10.0.0.1] [64:ff9b::a9fe:a9fe] [64:ff9b:1::1] [2002:c0a8:1::1] [2001::1]";
    for policy in
        [Policy::profile(Profile::Off), policy("{allow: ['*', '*.example.com', 0.0.0.0/0]}")]
    {
        for address in addresses.split_whitespace() {
            assert_eq!(
                dial(&policy, Some("a.example.com"), &format!("{address}:80")),
                Deny,
                "{address}"
            );
            assert_eq!(policy.network().decide(Some(address), 80).verdict, Deny, "{address}");
        }
        for address in ["172.32.0.1:80", "[2606:4700::1]:80", "[64:ff9b::c000:201]:80"] {
            assert_eq!(dial(&policy, None, address), Allow, "{address}");
        }
    }
}

#[test]
fn listing_opens_a_reserved_address() {
    let policy = policy("{mode: public, allow: ['10.1.0.0/16:5432', '[::1]:80', git.corp]}");
    assert_eq!(dial(&policy, None, "10.1.2.3:5432"), Allow);
    assert_eq!(dial(&policy, None, "[::ffff:10.1.2.3]:5432"), Allow);
    assert_eq!(dial(&policy, None, "10.1.2.3:22"), Deny);
    assert_eq!(dial(&policy, None, "[::1]:80"), Allow);
    assert_eq!(dial(&policy, Some("git.corp"), "10.9.9.9:22"), Allow);
    assert_eq!(dial(&policy, Some("git.corp"), "169.254.169.254:80"), Deny);
    assert!(policy.network().decide(Some("127.0.0.1"), 5432).reason.contains("--host-port 5432"));
}

#[test]
fn an_allow_list_matches_whole_labels_and_ports() {
    let policy = policy(
        "{allow: [pypi.org, '*.example.com:443'], deny: [bad.example.com, 192.0.2.9], otherwise: deny}",
    );
    for (name, port, verdict) in [
        ("PyPI.org.", 80, Allow),
        ("notpypi.org", 80, Deny),
        ("a.b.example.com", 443, Allow),
        ("a.example.com", 22, Deny),
        ("example.com", 443, Deny),
        ("bad.example.com", 443, Deny),
    ] {
        assert_eq!(policy.network().decide(Some(name), port).verdict, verdict, "{name}:{port}");
    }
    assert_eq!(dial(&policy, Some("pypi.org"), "192.0.2.9:443"), Deny);
    assert_eq!(dial(&policy, None, "192.0.2.1:443"), Deny);
    assert!(policy.network().may_resolve("a.example.com"));
    assert!(!policy.network().may_resolve("example.org"));
}

#[test]
fn bad_destinations_are_refused() {
    for entry in ["https://example.com", "a.com:0", "a.*.com", "10.0.0.0/33", "10.0.0", ""] {
        let error = Policy::from_yaml(&format!("network:\n  allow: ['{entry}']")).unwrap_err();
        assert!(error.line == 2 && error.cause.contains("not a destination"), "{entry}: {error}");
    }
}
