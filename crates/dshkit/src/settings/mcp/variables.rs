//! What `${…}` stands for in an MCP file.

use std::path::{MAIN_SEPARATOR_STR, Path, PathBuf};

use serde_json::Value;

use super::McpServer;
use super::file::read_text;

/// The folders in which editors keep a project's MCP file.
const EDITOR_FOLDERS: [&str; 5] = [".vscode", ".cursor", ".roo", ".kilocode", ".gemini"];

pub(super) struct Variables<'a> {
    /// The project that the file belongs to, or else the current folder.
    project: PathBuf,
    /// An editor starts a server in its project, wherever the editor was started.
    is_editor_project: bool,
    pub plugin_root: PathBuf,
    /// What VS Code would ask its user for.
    inputs: &'a [Value],
    environment: &'a dyn Fn(&str) -> Option<String>,
}

impl<'a> Variables<'a> {
    pub(super) fn new(
        file: &Path,
        document: &'a Value,
        environment: &'a dyn Fn(&str) -> Option<String>,
    ) -> Result<Self, String> {
        let file = std::path::absolute(file).map_err(|error| error.to_string())?;
        let folder = file.parent().unwrap_or(&file);
        let above = folder.parent().unwrap_or(folder);
        let is_editor_project = EDITOR_FOLDERS.iter().any(|name| folder.ends_with(name))
            && std::env::home_dir().as_deref() != Some(above);
        let inputs =
            (document.get("inputs").or(document.pointer("/mcp/inputs"))).and_then(Value::as_array);
        Ok(Self {
            project: if is_editor_project {
                above.into()
            } else {
                std::env::current_dir().map_err(|error| error.to_string())?
            },
            is_editor_project,
            plugin_root: if folder.ends_with(".claude-plugin") {
                above
            } else {
                folder
            }
            .into(),
            inputs: inputs.map_or(&[], Vec::as_slice),
            environment,
        })
    }

    pub(super) fn apply(&self, mut server: McpServer) -> Result<McpServer, String> {
        let texts = (server.command.iter_mut())
            .chain(&mut server.args)
            .chain(server.env.values_mut())
            .chain(&mut server.env_file)
            .chain(&mut server.cwd)
            .chain(&mut server.url)
            .chain(server.headers.values_mut());
        for text in texts {
            *text = self.expand(text)?;
        }
        if server.command.is_some() && (self.is_editor_project || server.cwd.is_some()) {
            let folder = server
                .cwd
                .map_or(self.project.clone(), |cwd| self.project.join(cwd));
            server.cwd = Some(folder.display().to_string());
        }
        if let Some(path) = server.env_file.take().map(|name| self.project.join(name)) {
            let refuse = |problem: &str| format!("`envFile` {}: {problem}", path.display());
            let text = read_text(&path).map_err(|problem| refuse(&problem))?;
            for pair in crate::settings::dotenv::pairs(&text) {
                // The line is not quoted, since it may hold a key.
                let (name, value) = pair.ok_or_else(|| {
                    refuse("a line is not NAME=value; put quotes around a value with spaces")
                })?;
                server.env.entry(name).or_insert(value);
            }
        }
        Ok(server)
    }

    /// One pass, so a variable's value is never expanded in turn.
    pub(super) fn expand(&self, text: &str) -> Result<String, String> {
        let (mut expanded, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once("${") {
            expanded += before;
            if before.ends_with('$') {
                expanded.push('{');
                rest = after;
                continue;
            }
            let mut depth = 1;
            let end = after.find(|c| {
                depth += i32::from(c == '{') - i32::from(c == '}');
                depth == 0
            });
            let end = end.ok_or("a `${` is not closed; write `$${` for those characters")?;
            expanded += &self.value(&after[..end])?;
            rest = &after[end + 1..];
        }
        Ok(expanded + rest)
    }

    fn value(&self, reference: &str) -> Result<String, String> {
        if let Some((name, default)) = reference.split_once(":-") {
            let value = self.value(name).ok().filter(|value| !value.is_empty());
            return value.map_or_else(|| self.expand(default), Ok);
        }
        let shown = |path: &Path| Ok(path.display().to_string());
        match reference {
            "workspaceFolder" | "workspaceRoot" | "CLAUDE_PROJECT_DIR" => shown(&self.project),
            "workspaceFolderBasename" => {
                shown(self.project.file_name().unwrap_or_default().as_ref())
            }
            "CLAUDE_PLUGIN_ROOT" => shown(&self.plugin_root),
            "userHome" => shown(&std::env::home_dir().ok_or("there is no home folder")?),
            "pathSeparator" | "/" => Ok(MAIN_SEPARATOR_STR.into()),
            _ => match reference.split_once(':') {
                None => self.variable(reference),
                Some(("env", name)) => self.variable(name),
                Some(("input", id)) => self.input(id),
                Some(_) => Err(format!("only the editor knows ${{{reference}}}")),
            },
        }
    }

    fn variable(&self, name: &str) -> Result<String, String> {
        (self.environment)(name).ok_or_else(|| format!("the variable {name} is not set"))
    }

    /// There may be nobody to ask, so the input `api-key` is the variable `API_KEY`.
    fn input(&self, id: &str) -> Result<String, String> {
        let name = id
            .to_uppercase()
            .replace(|c: char| !c.is_alphanumeric(), "_");
        let declared = self.inputs.iter().find(|input| input["id"] == id);
        (self.environment)(&name)
            .or_else(|| Some(declared?["default"].as_str()?.into()))
            .ok_or_else(|| format!("set the variable {name} to give ${{input:{id}}}"))
    }
}
