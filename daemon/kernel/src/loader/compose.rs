//! Stacks patch layers into rows.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::{
    entry::{Entry, nearest},
    patch::{Layer, Origin, PatchError, has_expression},
};

/// The name that makes a row a group, unless it says otherwise.
pub(super) const GROUP: &str = "cordis:group";
const MAX_GROUP_DEPTH: usize = 8;
/// Each hint reads every id, so later warnings go without.
const MAX_HINTS: usize = 20;

/// One plugin to mount, or a group of them.
#[derive(Debug, Clone, PartialEq)]
pub struct Row {
    pub id: String,
    pub name: String,
    pub config: Value,
    /// A boolean or an expression.
    pub disabled: Value,
    pub inject: Vec<String>,
    /// For each service, `true` or a label.
    pub isolate: BTreeMap<String, Value>,
    pub is_group: bool,
    /// The id of the group that holds this row.
    pub parent: Option<String>,
    /// Where the row was inserted, then each entry that changed it.
    pub origins: Vec<Origin>,
}

/// The rows so far, each group ahead of its members, and the entries that were skipped.
#[derive(Debug, Clone, Default)]
pub struct Composition {
    pub rows: Vec<Row>,
    pub warnings: Vec<PatchError>,
}

impl Row {
    /// The name without upstream's package prefix.
    pub fn short_name(&self) -> &str {
        short(&self.name)
    }

    /// Where the plugin is, if the name is a path. A relative one starts at the patch that inserted the row.
    pub fn path(&self) -> Option<std::path::PathBuf> {
        let name = self.name.trim_prefix("file://");
        name.starts_with(['.', '/']).then(|| self.origins[0].directory.join(name).components().collect())
    }

    pub fn origin(&self) -> &Origin {
        self.origins.last().expect("a row has the origin of its insert")
    }

    pub fn has_expression(&self) -> bool {
        has_expression(&self.config) || has_expression(&self.disabled)
    }
}

fn short(name: &str) -> &str {
    name.trim_prefix("@deepseek-ai/dsh-")
}

impl Composition {
    /// These rows with `layer` on top. An invalid layer gives an error and changes nothing.
    pub fn with(&self, layer: &Layer) -> Result<Self, PatchError> {
        let mut draft = Draft { warnings: self.warnings.clone(), ..Draft::default() };
        for mut row in self.rows.iter().cloned() {
            row.parent.take_if(|group| !draft.rows.contains_key(group));
            draft.add(row);
        }
        for node in &layer.entries {
            draft.apply(&Entry::new(layer, node)?)?;
        }
        let mut rows = Vec::with_capacity(draft.rows.len());
        draft.take(None, &mut rows);
        Ok(Self { rows, warnings: draft.warnings })
    }

    /// The groups that hold `row`, nearest first.
    pub fn groups<'a>(&'a self, row: &'a Row) -> impl Iterator<Item = &'a Row> {
        let parent = |row: &Row| row.parent.as_ref().and_then(|id| self.rows.iter().find(|group| group.id == *id));
        std::iter::successors(parent(row), move |row| parent(row))
    }

    /// Splits into the group `id` with its members, and all other rows.
    pub fn split(&self, id: &str) -> (Self, Self) {
        let (mut group, mut rest) = (Self::default(), Self { rows: Vec::new(), warnings: self.warnings.clone() });
        for (groups, row) in self.nested() {
            let is_inside = groups.iter().chain([&row]).any(|holder| holder.id == id);
            if is_inside { &mut group } else { &mut rest }.rows.push(row.clone());
        }
        (group, rest)
    }

    /// Each row with the groups that hold it, outermost first.
    pub(super) fn nested(&self) -> Vec<(Vec<&Row>, &Row)> {
        let (mut all, mut open) = (Vec::new(), Vec::<&Row>::new());
        for row in &self.rows {
            open.truncate(open.iter().position(|group| Some(&group.id) == row.parent.as_ref()).map_or(0, |at| at + 1));
            all.push((open.clone(), row));
            open.push(row);
        }
        all
    }
}

/// Rows while a layer is applied to them.
#[derive(Default)]
struct Draft {
    rows: HashMap<String, Row>,
    /// The ids in each group, and under `None` those in no group.
    members: HashMap<Option<String>, Vec<String>>,
    warnings: Vec<PatchError>,
}

impl Draft {
    fn add(&mut self, row: Row) {
        self.members.entry(row.parent.clone()).or_default().push(row.id.clone());
        self.rows.insert(row.id.clone(), row);
    }

    /// Moves all that `group` holds to `out`, each group ahead of its members.
    fn take(&mut self, group: Option<String>, out: &mut Vec<Row>) {
        for id in self.members.remove(&group).unwrap_or_default() {
            out.extend(self.rows.remove(&id));
            self.take(Some(id), out);
        }
    }

    fn apply(&mut self, entry: &Entry) -> Result<(), PatchError> {
        let inserts = entry.node("insert").is_some();
        let Some(id) = entry.get::<String>("id", "a string")? else {
            if !inserts {
                return Err(entry.origin.error("an entry needs the `id` of a row to change, or `insert` to add rows"));
            }
            entry.refuse(|key| key != "insert", "stands beside `insert`; indent it to put it in a row")?;
            return self.insert(entry, "insert", None);
        };
        let Some(row) = self.rows.get_mut(&id) else {
            let known = self.rows.keys().map(String::as_str);
            let hint = if self.warnings.len() < MAX_HINTS { nearest(&id, known) } else { None };
            return self.skip(entry, format!("no row has the id `{id}`{}", hint.unwrap_or_default()));
        };
        if let Some(name) = entry.get::<String>("name", "a string")?.filter(|name| short(name) != row.short_name()) {
            let problem = format!("row `{id}` is `{}`, not `{name}`; disable it and insert another", row.name);
            return self.skip(entry, problem);
        }
        if entry.get("group", "true or false")?.is_some_and(|is_group: bool| is_group != row.is_group) {
            return self
                .skip(entry, format!("`group` is fixed once row `{id}` is inserted; disable it and insert another"));
        }
        if inserts && !row.is_group {
            return self.skip(entry, format!("row `{id}` is not a group, so it takes no `insert`"));
        }
        entry.set(row)?;
        if row.is_group && entry.node("config").is_some() {
            self.take(Some(id.clone()), &mut Vec::new());
            self.insert(entry, "config", Some(&id))?;
        }
        self.insert(entry, "insert", Some(&id))
    }

    fn skip(&mut self, entry: &Entry, reason: String) -> Result<(), PatchError> {
        self.warnings.push(entry.origin.error(format!("skipped: {reason}")));
        Ok(())
    }

    /// Adds the rows that `holder` lists under `key`.
    fn insert(&mut self, holder: &Entry, key: &str, group: Option<&String>) -> Result<(), PatchError> {
        let depth = std::iter::successors(group, |id| self.rows[*id].parent.as_ref()).count();
        for node in holder.rows(key)? {
            let entry = Entry::new(holder.layer, node)?;
            if depth > MAX_GROUP_DEPTH {
                return Err(entry.origin.error(format!("groups may be nested at most {MAX_GROUP_DEPTH} deep")));
            }
            entry.refuse(|key| key == "insert", "is not for a new row; a group lists its rows under `config`")?;
            let name: String =
                entry.get("name", "a string")?.ok_or_else(|| entry.origin.error("a new row needs a `name`"))?;
            let id = entry.get("id", "a string")?.unwrap_or_else(|| format!("{:012x}", fastrand::u64(..1 << 48)));
            if let Some(taken) = self.rows.get(&id) {
                let problem = format!("the id `{id}` is taken by the row at {}; choose another", taken.origins[0]);
                return Err(entry.origin.error(problem));
            }
            let is_group = entry.get("group", "true or false")?.unwrap_or(name == GROUP);
            let mut row = Row {
                id: id.clone(),
                name,
                config: Value::Null,
                disabled: Value::Null,
                inject: Vec::new(),
                isolate: BTreeMap::new(),
                is_group,
                parent: group.cloned(),
                origins: Vec::new(),
            };
            entry.set(&mut row)?;
            self.add(row);
            if is_group {
                self.insert(&entry, "config", Some(&id))?;
            }
        }
        Ok(())
    }
}
