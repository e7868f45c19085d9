//! Reads from a pod's status and events why it does not run.

use serde_json::Value;

use crate::cluster::{items, text};

/// The kubelet would try again for ever.
const HOPELESS: &[(&str, &str)] = &[
    ("ErrImagePull", "its image cannot be pulled"),
    ("ImagePullBackOff", "its image cannot be pulled"),
    ("ErrImageNeverPull", "its image is not on the node"),
    ("InvalidImageName", "its image's name is invalid"),
    ("CreateContainerConfigError", "its container cannot be made"),
    ("CreateContainerError", "its container cannot be made"),
    ("RunContainerError", "its container cannot start"),
];

pub fn is_running(pod: &Value) -> bool {
    pod["status"]["containerStatuses"][0]["state"]["running"].is_object()
}

pub fn has_ended(pod: &Value) -> bool {
    matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
        || pod["status"]["containerStatuses"][0]["state"]["terminated"].is_object()
}

pub fn is_doomed(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null() || has_ended(pod)
}

/// Why it will never run.
pub fn failure(pod: &Value) -> Option<String> {
    let status = &pod["status"];
    // The kubelet turned it away or evicted it.
    if status["phase"] == "Failed" && status["message"].is_string() {
        return Some(text(&status["message"]).into());
    }
    let containers = [&status["initContainerStatuses"], &status["containerStatuses"]];
    for state in containers.into_iter().flat_map(items).map(|container| &container["state"]) {
        let (waiting, ended) = (&state["waiting"], &state["terminated"]);
        if let Some((_, cause)) = HOPELESS.iter().find(|(reason, _)| waiting["reason"] == *reason) {
            return Some(format!("{cause}: {}", text(&waiting["message"])));
        }
        if ended["exitCode"].as_i64().is_some_and(|code| code != 0) {
            let (reason, message) = (text(&ended["reason"]), text(&ended["message"]).trim());
            return Some(format!("its container ended ({reason}): {message}"));
        }
    }
    is_doomed(pod).then(|| "it was ended".into())
}

/// What holds it up until someone changes the cluster. `events` are its own and its claim's.
pub fn obstacle(pod: &Value, events: &[Value]) -> Option<String> {
    let unplaced = items(&pod["status"]["conditions"])
        .iter()
        .find(|condition| condition["reason"] == "Unschedulable")
        .map(|condition| text(&condition["message"]));
    let is_placed = pod["spec"]["nodeName"].is_string();
    let by_event = events.iter().rev().find_map(|event| {
        let message = text(&event["message"]);
        match text(&event["reason"]) {
            "FailedBinding" | "ProvisioningFailed" if !is_placed => {
                Some(format!("its claim is not bound: {message}"))
            }
            "FailedCreatePodSandBox" if message.contains("runtime for") => {
                Some(format!("its node lacks the RuntimeClass's handler: {message}"))
            }
            _ => None,
        }
    });
    // Every pod is unschedulable while its volume is being made.
    let unplaced = unplaced.filter(|message| !message.contains("unbound immediate"));
    by_event.or(unplaced.map(|message| format!("it cannot be scheduled: {message}")))
}

#[test]
fn a_volume_that_is_being_made_is_no_obstacle() {
    use serde_json::json;
    let message = "0/3 nodes are available: pod has unbound immediate PersistentVolumeClaims.";
    let condition = json!({ "reason": "Unschedulable", "message": message });
    let mut pod = json!({ "status": { "conditions": [condition] } });
    assert_eq!(obstacle(&pod, &[json!({ "reason": "ExternalProvisioning" })]), None);

    let failed = [json!({ "reason": "ProvisioningFailed", "message": "over quota" })];
    assert_eq!(obstacle(&pod, &failed).unwrap(), "its claim is not bound: over quota");
    pod = json!({ "spec": { "nodeName": "a" } });
    assert_eq!(obstacle(&pod, &failed), None);
}
