//! Claims and Nodes of the size that Karpenter's Azure provider makes.

use nodedrift_testkit::{AKS, Cluster, Machine};
use serde_json::{Value, json};

pub fn name(index: usize) -> String {
    format!("general-{index:05}")
}

pub fn machine(cluster: &Cluster, name: &str, class: &str, (provider_id, image): (&str, &str)) -> Machine {
    let zone = format!("westus2-{}", name.bytes().map(usize::from).sum::<usize>() % 3 + 1);
    let mut machine = cluster.machine(name, AKS, class).pool(class).provider_id(provider_id).image(image);
    machine = machine.label("topology.kubernetes.io/zone", &zone).label("topology.kubernetes.io/region", "westus2");
    for index in 0..26 {
        machine = machine.label(&format!("karpenter.azure.com/sku-property-{index}"), &format!("value-{index}"));
    }
    for key in ["karpenter.sh/nodepool-hash", "karpenter.azure.com/aksnodeclass-hash"] {
        machine = machine.annotation(key, "11946285714873590317").annotation(&format!("{key}-version"), "v3");
    }
    let resources = json!({"cpu": "8", "memory": "32863060Ki", "pods": "110", "ephemeral-storage": "129886128Ki"});
    let requirement = |key: &str, values: Value| json!({"key": key, "operator": "In", "values": values});
    let sizes: Vec<_> = (1..=20).map(|size| format!("Standard_D{size}ds_v5")).collect();
    machine.claim["spec"]["requirements"] = json!([
        requirement("node.kubernetes.io/instance-type", sizes.into()),
        requirement("kubernetes.io/os", json!(["linux"]))
    ]);
    (machine.status["capacity"], machine.status["allocatable"]) = (resources.clone(), resources.clone());

    let images = (0..30).map(|index| {
        let repository = format!("registry.example.com/platform/component-{index}");
        json!({"names": [format!("{repository}@sha256:{index:064}"), format!("{repository}:v1.{index}.0")], "sizeBytes": 123_456_789})
    });
    let node = &mut machine.node;
    node["metadata"]["labels"]["kubernetes.io/hostname"] = name.into();
    node["status"]["images"] = images.collect();
    (node["status"]["capacity"], node["status"]["allocatable"]) = (resources.clone(), resources);
    machine
}
