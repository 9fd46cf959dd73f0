//! What an API server makes of the shipped manifests.

use aio_tests::{World, apply, root_only};

use super::cluster::Cluster;

const APPLY: &str = "kubectl apply --validate=strict --warnings-as-errors";

#[apply(root_only)]
fn the_api_server_takes_the_manifests_and_refuses_broken_ones(w: &World) {
    let Some(cluster) = Cluster::without_node(w) else { return };
    cluster.host(&format!("{APPLY} -f $SHIPPED/runtime-class.yaml -f $SHIPPED/aio-mcp.yaml")).ok().quietly();
    cluster.host("kubectl get secrets --all-namespaces --output name").prints("");

    let edited = |edit: &str| {
        cluster.host(&format!("sed '{edit}' $SHIPPED/aio-mcp.yaml | {APPLY} --dry-run=server -f -"))
    };
    edited("s/livenessProbe/livenesProbe/").fails().says("unknown field").says("livenesProbe");
    edited("/hostUsers/d").fails().says("`hostUsers` must be false to use `Unmasked`");

    // Admission sees only pods, and no controller makes one here.
    cluster
        .host(
            r#"kubectl -n aio-sandbox create serviceaccount default
            kubectl -n aio-sandbox get deployment aio-mcp --output json |
                jq '{apiVersion: "v1", kind: "Pod", metadata: {name: "one"}, spec: .spec.template.spec}' > pod.json"#,
        )
        .ok();
    let admitted = |edit: &str| {
        cluster.host(&format!("jq '{edit}' pod.json | {APPLY} -n aio-sandbox --dry-run=server -f -"))
    };
    admitted(".").ok();
    cluster
        .host("kubectl label --overwrite namespace aio-sandbox pod-security.kubernetes.io/enforce=restricted")
        .ok();
    cluster.repeats(|| admitted("."), |outcome| outcome.code != 0).says("procMount").says("AppArmor");
    admitted("del(.spec.containers[0].securityContext | .procMount, .appArmorProfile)").ok();
}
