use dshkit_testing::{Gate, Response, Script};
use serde_json::json;

fn load(text: &str) -> std::io::Result<Script> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("script.json");
    std::fs::write(&path, text).unwrap();
    Script::load(path)
}

#[test]
fn version_one_keeps_its_shape() {
    let stored = json!({
        "version": 1,
        "on": [{"prompt": "go", "responses": [
            {
                "parts": [
                    {"reasoning": "hm"},
                    {"pause_ms": 5},
                    {"tool_call": {"id": "c", "name": "glob", "arguments": {"pattern": "*"}}},
                ],
                "usage": {"input": 1, "output": 2, "cache_read": 3, "cache_write": 4},
                "chunk_chars": 2,
                "pace_ms": 1,
            },
            {"parts": [{"text": "cut"}], "ending": "max_tokens", "after_reports": 1},
        ]}],
        "sequence": [{"error": {"status": 429, "message": "slow", "retry_after_ms": 5}}],
        "otherwise": {"parts": [{"text": "ok"}]},
        "compaction": {"parts": [{"text": "summary"}]},
    });
    let as_saved_on_windows = format!("\u{feff}{stored:#}\n\n").replace('\n', "\r\n");
    let script = load(&as_saved_on_windows).unwrap();
    assert_eq!(serde_json::to_value(script).unwrap(), stored);
}

#[test]
fn a_bad_file_is_refused_with_its_cause() {
    for (text, cause) in [
        (r#"{"version": 2}"#, "has version 2"),
        (r#"{"on": []}"#, "missing field `version`"),
        (r#"{"version": 1, "otherwise": {"txt": 1}}"#, "`txt`"),
    ] {
        let error = load(text).unwrap_err().to_string();
        assert!(
            error.contains(cause) && error.contains("script.json"),
            "{error}"
        );
    }
}

#[test]
fn a_gate_cannot_be_stored() {
    let script = Script::always(Response::text("a").after(&Gate::new()));
    assert!(serde_json::to_string(&script).is_err());
}
