//! `make fuzz`: no text may panic a parser of ours, and what parses must print back to itself.
#![no_main]

use nodedrift_api::agent::Report;
use nodedrift_engine::{
    detect::Verdict,
    model::{image::ImageId, profile::ImageFormat, settings},
    value::{FieldPath, Quantity, Version, parse_duration},
};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = (Quantity::parse(text), parse_duration(text), Verdict::parse(text).message());
    let _ = [&nodedrift_azure::CLOUD, &nodedrift_hetzner::CLOUD].map(|cloud| (cloud.locate)(text));
    if let Ok(version) = text.parse::<Version>() {
        assert_eq!(version.plain().parse::<Version>().map(|plain| plain.numbers), Ok(version.numbers));
    }
    if let Ok(path) = text.parse::<FieldPath>() {
        assert_eq!(path.to_string().parse(), Ok(path));
    }
    for format in [ImageFormat::Azure, ImageFormat::Ami, ImageFormat::Number, ImageFormat::Text] {
        if let Ok(image) = ImageId::parse(text, format) {
            assert!(ImageId::parse(&text.to_ascii_lowercase(), format).is_ok_and(|lower| lower.is(&image)));
        }
    }
    if let Ok(Report { settings: Some(running), .. }) = serde_json::from_str(text) {
        let wanted =
            serde_json::json!({"cpuCfsQuotaPeriod": "1s", "containerLogMaxSizeMB": 1, "allowedUnsafeSysctls": []});
        settings::differences(&wanted, &running);
    }
});
