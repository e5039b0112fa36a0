//! The licences in the bill of materials.

use serde_json::Value;

use crate::support::Project;
use crate::support::conda::conda_package;
use crate::support::mirror::INDEX;
use crate::support::packages::wheel;

#[test]
fn the_bill_of_materials_has_licences() {
    let project = Project::local();
    let with = |name, field| wheel(name, "1").field(field).upload(&project, INDEX);
    with("either", "License-Expression: MIT OR Apache-2.0");
    with("named", "License: Our own");
    let library = conda_package("library", "1").license("BSD-3-Clause");
    library.pack().upload(&project);
    let project = project.built("[conda]\nlibrary = '1'\n[pypi]\neither = '1'\nnamed = '1'\n");

    let expected = serde_json::json!([
        [{ "expression": "MIT OR Apache-2.0" }],
        [{ "license": { "id": "BSD-3-Clause" } }],
        [{ "license": { "name": "Our own" } }],
        null,
    ]);
    for line in [
        "sbom lockfiles/env.lock",
        "sbom env --cache-dir empty",
        "sbom images/env.sqfs --cache-dir empty",
    ] {
        let sbom = project.run(line).exits(0).never_says("warning").json();
        let components = sbom["components"].as_array().unwrap().iter();
        assert_eq!(
            Value::from_iter(components.map(|it| it["licenses"].clone())),
            expected
        );
    }
    project
        .run("sbom lockfiles/env.lock --cache-dir empty")
        .exits(0)
        .says("has no licence for");
}
