//! `/v1/skills`: folders of instructions for agents, each with a `SKILL.md`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{AbsolutePath, Guarded, Subject, Touch, operation::operations};

operations! {
    /// Register the skills in a folder, or unpack and register those in a zip file.
    "skills.register": RegisterSkills => RegisteredSkills, Changes, Upload,
        Post "/v1/skills/register";
    /// List the skills.
    "skills.list": ListSkills => SkillList, Reads, Json, Get "/v1/skills/metadatas";
    /// Read a skill's instructions.
    "skills.content": GetSkill => SkillContent, Reads, Json, Get "/v1/skills/{name}/content";
    /// Take a skill off the list. Its files stay.
    "skills.delete": DeleteSkill => Skill, Changes, Json, Delete "/v1/skills/{name}";
    /// Take every skill off the list. Their files stay.
    "skills.clear": ClearSkills => ClearedSkills, Changes, Json, Delete "/v1/skills";
}

/// The largest zip file of skills.
pub const MAX_ZIP: usize = 64 << 20;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct RegisterSkills {
    /// A skill's folder, or a folder of skills. With a zip file: where its skills go.
    pub path: Option<AbsolutePath>,
    /// Takes the place of the one skill's own name.
    pub name: Option<String>,
    /// Whether a zip file follows.
    #[serde(default)]
    pub zip: bool,
}

impl RegisterSkills {
    /// Where a zip file's skills go, each into a folder with its name.
    pub fn destination(&self) -> String {
        self.path.as_ref().map_or_else(
            || format!("{}/.local/share/belljar/skills", crate::places::home()),
            ToString::to_string,
        )
    }
}

impl Guarded for RegisterSkills {
    fn subject(&self) -> Subject<'_> {
        // A folder of Belljar's own needs no permission.
        if self.path.is_none() {
            return Subject::Nothing;
        }
        Subject::Files(vec![match (self.zip, &self.name) {
            (true, Some(name)) => (Touch::Write, format!("{}/{name}", self.destination())),
            (true, None) => (Touch::Write, self.destination()),
            (false, _) => (Touch::Read, self.destination()),
        }])
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct RegisteredSkills {
    pub count: usize,
    pub registered: Vec<Skill>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Skill {
    pub name: String,
    /// Its folder.
    pub path: String,
    /// The front matter of its `SKILL.md`.
    pub metadata: Map<String, Value>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ListSkills {
    /// Only these, separated by commas.
    pub names: Option<String>,
}

impl Guarded for ListSkills {}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct SkillList {
    /// By name.
    pub skills: Vec<Skill>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct GetSkill {
    pub name: String,
}

impl Guarded for GetSkill {}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct SkillContent {
    pub name: String,
    /// Its folder, where the paths in `content` start.
    pub path: String,
    /// Its `SKILL.md`, without the front matter.
    pub content: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct DeleteSkill {
    pub name: String,
}

impl Guarded for DeleteSkill {
    fn is_step(&self) -> bool {
        false
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ClearSkills {}

impl Guarded for ClearSkills {
    fn is_step(&self) -> bool {
        false
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ClearedSkills {
    /// How many skills there were.
    pub cleared: usize,
}
