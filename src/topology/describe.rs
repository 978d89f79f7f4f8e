//! A topology's steps, for people.

use std::fmt::{self, Write};

use super::graph::{Graph, NodeId, Op, Routes};
use super::layout::Layout;

/// What [`Topology::describe`](crate::Topology::describe) gives. `Display` writes it as text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    /// Each with its heading.
    groups: Vec<(String, Vec<Line>)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Line {
    number: usize,
    words: String,
    is_a_topic: bool,
    inputs: Vec<usize>,
    table: Option<usize>,
}

impl Description {
    pub(super) fn of(graph: &Graph) -> Self {
        let layout = Layout::new(&graph.nodes);
        let looked_up = |id| layout.streams.iter().flatten().any(|&it| graph.nodes[it].table == Some(id));
        let is_global = |&id: &NodeId| matches!(graph.nodes[id].op, Op::GlobalTable(_)) && looked_up(id);
        let globals = ("Global tables".to_owned(), (0..graph.nodes.len()).filter(is_global).collect());
        let streams = (1..).zip(&layout.streams).map(|(number, nodes)| (format!("Stream {number}"), nodes.clone()));
        let groups: Vec<(_, Vec<_>)> = [globals].into_iter().chain(streams).filter(|it| !it.1.is_empty()).collect();

        let number = |id| groups.iter().flat_map(|(_, nodes)| nodes).position(|&it| it == id).unwrap_or(0) + 1;
        let line = |&id: &NodeId| {
            let node = &graph.nodes[id];
            let (words, is_a_topic) = words(&node.op, graph);
            let inputs = node.inputs.iter().map(|&it| number(it)).collect();
            Line { number: number(id), words, is_a_topic, inputs, table: node.table.map(number) }
        };
        Self { groups: groups.iter().map(|(title, nodes)| (title.clone(), nodes.iter().map(line).collect())).collect() }
    }

    /// As a Mermaid flowchart.
    pub fn mermaid(&self) -> String {
        let (mut chart, mut arrows) = (String::from("flowchart TD\n"), String::new());
        for (index, (title, lines)) in self.groups.iter().enumerate() {
            _ = writeln!(chart, "  subgraph g{index} [\"{title}\"]");
            for Line { number, words, is_a_topic, inputs, table } in lines {
                let (open, close) = if *is_a_topic { ("[(", ")]") } else { ("[", "]") };
                _ = writeln!(chart, "    n{number}{open}\"{}\"{close}", escape(words));
                inputs.iter().for_each(|input| _ = writeln!(arrows, "  n{input} --> n{number}"));
                table.iter().for_each(|table| _ = writeln!(arrows, "  n{table} -.-> n{number}"));
            }
            chart.push_str("  end\n");
        }
        chart + &arrows
    }
}

/// Mermaid reads HTML and Markdown in a label, and has entities of its own.
fn escape(words: &str) -> String {
    let is_plain = |it: char| it.is_alphanumeric() || " .,-".contains(it);
    words.chars().map(|it| if is_plain(it) { it.into() } else { format!("#{};", u32::from(it)) }).collect()
}

fn words(op: &Op, graph: &Graph) -> (String, bool) {
    let step = match op {
        Op::Stream(topic) => return (format!("stream {topic}"), true),
        Op::Table(topic) => return (format!("table {topic}"), true),
        Op::GlobalTable(topic) => return (format!("global table {topic}"), true),
        Op::Repartitioned(name) => return (format!("repartitioned {name}"), true),
        Op::Sink(topics) => return (format!("to {}", topics.join(" or ")), true),
        Op::Plain(name) | Op::Spread(name) | Op::LookUp(name) => (*name).to_owned(),
        Op::DeadLettersTo(topic) => format!("dead letters to {topic}"),
        Op::TimedBy => "timed_by".into(),
        Op::Route(Routes::All) => "route by id".into(),
        Op::Route(Routes::Keyless) => "route keyless by id".into(),
        Op::Dedup(expiry) => format!("dedup within {}", humantime::format_duration(*expiry)),
        Op::Call(external) => format!("call {}", graph.externals[external.0].name),
        Op::Store(store) => format!("store {}, {}", store.name, store.shape),
        Op::Repartition(name) => format!("repartition {name}"),
        Op::End => "end".into(),
    };
    (step, false)
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (title, lines) in &self.groups {
            writeln!(f, "{title}")?;
            for Line { number, words, inputs, table, .. } in lines {
                write!(f, "{number:>4}. {}", words.replace(char::is_control, " "))?;
                if !inputs.is_empty() && *inputs != [number - 1] {
                    write!(f, " (after {})", Vec::from_iter(inputs.iter().map(usize::to_string)).join(" and "))?;
                }
                table.iter().try_for_each(|table| write!(f, " (looks up {table})"))?;
                writeln!(f)?;
            }
        }
        Ok(())
    }
}
