//! The gate: nothing is published that has not been tested, in exactly these bytes, on each GPU that it is for.

use crate::base::text::quoted;
use crate::base::{Error, Result, Sha256};
use crate::formats::image::Image;
use crate::model::image::ImageInfo;
use crate::model::receipt::{Level, Receipt, Status, Waiver, names};

/// The receipt of the image, with the waiver that it needs and no emulated result, if it may be published.
pub fn admit(
    image: &Image,
    sha256: &Sha256,
    info: &ImageInfo,
    without_device: Option<&str>,
) -> Result<Receipt> {
    let path = &image.path;
    let run_smoke = format!("run `envbuild smoke {}`", path.display());
    let refuse = |message: String| Err(Error::refused(message).hint(&run_smoke));
    let receipt_path = Receipt::path_for(path);
    let shown = receipt_path.display();
    let Some(mut receipt) = image.receipt()? else {
        return refuse(format!(
            "`{}` has not been tested: there is no receipt `{shown}`",
            path.display()
        ));
    };
    if receipt.image != sha256.tagged() {
        return refuse(format!(
            "the receipt `{shown}` is for another image than the one that is there now"
        ));
    }
    let failed = names(receipt.failures());
    if !failed.is_empty() {
        return Err(
            Error::refused(format!("the image failed {}", quoted(failed, "and"))).hint(format!(
                "`{shown}` has the output; mend the cause, then {run_smoke}"
            )),
        );
    }

    if !receipt
        .with_status(Status::Passed)
        .any(|test| test.level == Level::Integrity)
    {
        return refuse(format!(
            "the receipt `{shown}` has no passed `integrity` test"
        ));
    }
    if let Some(own) = info.smoke.tests.iter().find(|own| {
        !receipt
            .tests
            .iter()
            .any(|test| test.name == own.name.as_str())
    }) {
        return refuse(format!(
            "the receipt `{shown}` says nothing of the test `{}`",
            own.name
        ));
    }
    let mut untried = names(&receipt.tests);
    for name in info.target.gpus.iter().map(|gpu| format!("device:{gpu}")) {
        if !untried.contains(&name) {
            untried.push(name);
        }
    }
    untried.retain(|name| !receipt.has_passed(name));

    receipt.waiver = match without_device {
        _ if untried.is_empty() => None,
        Some(reason) => Some(Waiver {
            reason: reason.to_owned(),
            tests: untried,
        }),
        None => {
            let is_emulated = receipt
                .tests
                .iter()
                .any(|test| test.outcome.emulated && untried.contains(&test.name));
            let but = if is_emulated {
                "; a run on the emulator does not count"
            } else {
                ""
            };
            return Err(Error::refused(format!("{} did not run on this image{but}", quoted(untried, "and")))
                .hint("to publish it all the same, pass `--without-device REASON`; its users will see the reason"));
        }
    };
    Ok(receipt.without_emulated())
}
