//! The parsers that we wrote.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use nodedrift_engine::{
    detect::Verdict,
    model::{
        cloud::{Access, Clouds, Location, MachineScope},
        image::{GalleryVersion, ImageId},
        profile::ImageFormat,
        settings,
    },
    value::{FieldPath, Quantity, Segment, Version, Window, parse_duration},
};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{
    hosts::{hosts, report},
    world::HOST,
};

#[test]
fn quantities_are_exact() {
    let nanos = |text| Quantity::parse(text).map(|quantity| quantity.0);
    for (a, b) in [
        ("1Gi", "1024Mi"),
        ("1.5Gi", "1536Mi"),
        ("1e3", "1k"),
        ("100m", ".1"),
        ("1E", "1e18"),
        ("+1", "1."),
        ("0.1n", "1n"),
    ] {
        assert!(nanos(a).is_some() && nanos(a) == nanos(b), "{a} {b}");
    }
    assert_ne!(nanos("9007199254740993"), nanos("9007199254740992"));
    for bad in ["", "Gi", ".", "1.2.3", "10%", "1GiB", "1 Gi", "1e", "1e999", "--1", "1K"] {
        assert_eq!(nanos(bad), None, "{bad}");
    }
}

#[test]
fn durations_are_gos() {
    assert_eq!(parse_duration("1h30m"), Ok(SignedDuration::from_mins(90)));
    assert_eq!(parse_duration("1.1s"), parse_duration("1100ms"));
    assert_eq!(parse_duration("0.11s"), parse_duration("110ms"));
    for bad in ["", "1d", "Never", "-1s", "5", "99999999999999999999h", "9999999999999h9999999999999h", "2562048h"] {
        assert!(parse_duration(bad).is_err(), "{bad}");
    }
}

fn locate(provider_id: &str) -> Location {
    let access = [&nodedrift_azure::CLOUD, &nodedrift_hetzner::CLOUD].map(|cloud| (cloud, Access::Here)).into();
    let cloud = Clouds { access, ..Clouds::default() }.of_machine(provider_id);
    cloud.map_or(Location::Unlisted, |cloud| (cloud.locate)(&provider_id.to_lowercase()))
}

#[test]
fn provider_ids_of_every_shape() {
    let azure = |rest: &str| locate(&format!("azure:///subscriptions/S/resourceGroups/RG/providers/{rest}"));
    let scope = |set: &str| MachineScope { account: "s".into(), group: "rg".into(), set: set.into() };
    assert_eq!(azure("Microsoft.Compute/virtualMachines/VM"), Location::Listed(scope(""), "vm".into()));
    assert_eq!(
        azure("microsoft.compute/virtualMachineScaleSets/Set/virtualMachines/3"),
        Location::Listed(scope("set"), "3".into())
    );
    assert_eq!(azure("Microsoft.HybridCompute/machines/arc"), Location::Unlisted);
    for bad in [
        "Microsoft.Compute/virtualMachines",
        "Microsoft.Compute/virtualMachines/",
        "Microsoft.Compute/virtualMachineScaleSets/../virtualMachines/1",
        "Microsoft.Compute/virtualMachines/a?b",
    ] {
        assert_eq!(azure(bad), Location::Malformed, "{bad}");
    }
    assert_eq!(locate("hcloud://42"), Location::Listed(MachineScope::default(), "42".into()));
    assert_eq!(locate("hcloud://x"), Location::Malformed);
    for unmanaged in ["hcloud://bm-1", "hrobot://1", "aws:///z/i-1", "moc://x", ""] {
        assert_eq!(locate(unmanaged), Location::Unlisted);
    }
}

#[test]
fn field_paths_say_what_is_wrong() {
    for bad in ["", ".a", "a.", "a..b", "a[", "a[-1]", "a[]", "a[\"b]", "a b", "a.[0]"] {
        assert!(bad.parse::<FieldPath>().unwrap_err().to_string().contains("is not a field path"), "{bad}");
    }
}

fn opens(window: &Window, from: &str, hours: i64) -> Vec<String> {
    let from: Timestamp = from.parse().unwrap();
    let times = (0..hours * 2).map(|half| from + SignedDuration::from_mins(half * 30));
    times.filter(|time| window.is_open(*time)).map(|time| time.strftime("%H:%M").to_string()).collect()
}

#[test]
fn windows_follow_their_zone_through_daylight_saving() {
    let window = Window::new("30 2 * * sun", "1h", Some("Europe/Berlin")).unwrap();
    assert_eq!(opens(&window, "2026-03-21T20:00:00Z", 12), ["01:30", "02:00"]);
    assert_eq!(opens(&window, "2026-04-04T20:00:00Z", 12), ["00:30", "01:00"]);
    // 02:30 does not exist on this day: the window opens as the clocks jump.
    assert_eq!(opens(&window, "2026-03-28T20:00:00Z", 12), ["01:00", "01:30"]);
    // And on this day it comes twice: the window opens once.
    assert_eq!(opens(&window, "2026-10-24T20:00:00Z", 12), ["00:30", "01:00"]);
}

#[test]
fn a_window_that_cannot_open_is_refused() {
    for (schedule, duration, zone) in [
        ("0 0 30 2 *", "1h", None),
        ("61 * * * *", "1h", None),
        ("0 0 0 * * *", "1h", None),
        ("@daily", "0s", None),
        ("@daily", "1h", Some("Mars/Olympus")),
    ] {
        assert!(Window::new(schedule, duration, zone).is_err(), "{schedule} {duration} {zone:?}");
    }
}

/// JSON of any shape, and never a setting that a test wants.
fn odd_value() -> impl Strategy<Value = Value> {
    let text = prop_oneof![any::<String>().prop_map(|text| text + "?"), "[89]{1,30}(Mi|ms|e9|\"; )?"];
    let leaf = prop_oneof![
        any::<bool>().prop_map(Value::from),
        (8..u64::MAX).prop_map(Value::from),
        text.prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 8, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            inner.prop_map(|value| json!({"a": value}))
        ]
    })
}

proptest! {
    #[test]
    fn no_input_panics(text in prop_oneof![any::<String>(), r#"(azure:///|hcloud://|/?(subscriptions|resourceGroups|CommunityGalleries|images|versions)/|[-+.eE0-9]{1,24}|[a-zİµ*"\\\[\]/: ]|Ki|ms|h){0,12}"#]) {
        let _ = (Quantity::parse(&text), parse_duration(&text), text.parse::<Version>(), locate(&text), Verdict::parse(&text));
        let _ = ImageId::parse(&text, ImageFormat::Azure);
        if let Ok(path) = text.parse::<FieldPath>() {
            prop_assert_eq!(path.to_string().parse(), Ok(path));
        }
    }

    #[test]
    fn whatever_an_agent_reports_reads_back_from_the_message(settings in prop::collection::vec(odd_value(), 11), mode in prop_oneof![Just(json!("remediate")), odd_value()]) {
        let wanted = json!({"podMaxPids": 7, "cpuCfsQuotaPeriod": "7ms", "containerLogMaxSizeMB": 7, "allowedUnsafeSysctls": ["net.*"]});
        let mut world = hosts(&["a"], "v1.34.3");
        world.edit(HOST, &json!({"kubelet": wanted}));
        let settings: BTreeMap<_, _> = settings::ALL.iter().map(|setting| setting.kubelet_name).zip(settings).collect();
        report(&mut world, "a", &json!({"mode": mode, "settings": settings}));
        let recorded = world.lasting("a");
        prop_assert_eq!(&recorded.findings, &world.judgements[&"a".into()].verdict.findings);
        if mode == "remediate" {
            prop_assert_eq!((recorded.reason(), recorded.findings.len()), ("KubeletConfigDrift", 4));
        } else {
            prop_assert_eq!(recorded.reason(), "InvalidAgentReport");
        }
    }

    #[test]
    fn any_key_survives_a_path(keys in prop::collection::vec(any::<String>(), 1..4), index: usize) {
        let path = FieldPath(keys.into_iter().map(Segment::Key).chain([Segment::Index(index), Segment::Any]).collect());
        prop_assert_eq!(path.to_string().parse(), Ok(path));
    }

    #[test]
    fn gallery_versions_order_as_tuples(a: [u32; 3], b: [u32; 3]) {
        let parse = |[x, y, z]: [u32; 3]| GalleryVersion::parse(&format!("{x}.{y:02}.{z}")).unwrap();
        prop_assert_eq!(parse(a).cmp(&parse(b)), a.cmp(&b));
    }

    #[test]
    fn a_suffix_never_changes_a_version(numbers: (u16, u16, u16), suffix in "([-+][0-9a-z.+-]{0,12})?") {
        let (x, y, z) = numbers;
        prop_assert_eq!(format!("v{x}.{y}.{z}{suffix}").parse::<Version>().unwrap().numbers, (x.into(), y.into(), z.into()));
    }

    #[test]
    fn binary_units_scale(number in 0..1_000_000_u64) {
        prop_assert_eq!(Quantity::parse(&format!("{number}Gi")), Quantity::parse(&format!("{}Ki", number << 20)));
    }

    #[test]
    fn a_duration_is_the_same_in_any_unit(millis in 0..100_000_000_i64) {
        prop_assert_eq!(parse_duration(&format!("{}.{:03}s", millis / 1_000, millis % 1_000)), Ok(SignedDuration::from_millis(millis)));
    }
}
