//! A bar for each goal, as SVG: how many times better umavez is than the best peer.

use crate::results::Table;

const ROW: usize = 22;
const TOP: usize = 44;
const LEFT: f64 = 400.0;

/// On a scale of logarithms from a half to 16.
fn x_of(lead: f64) -> f64 {
    LEFT + 70.0 * (lead.clamp(0.5, 16.0).log2() + 1.0)
}

pub(crate) fn draw<'a>(tables: impl Iterator<Item = &'a Table>) -> String {
    let (mut bars, mut y) = (String::new(), TOP);
    for table in tables {
        let leads = table.goals.iter().filter_map(|(figure, goal)| Some((figure, *goal, table.lead(figure)?)));
        for (index, (figure, goal, (lead, peer))) in leads.enumerate() {
            let (about, colour) =
                (if index == 0 { &*table.about } else { "" }, if lead < goal { "#c77700" } else { "#1a7f64" });
            let (from, to, mark, line) = (x_of(lead.min(1.0)), x_of(lead.max(1.0)), x_of(goal), y + 12);
            let (width, label) = (to - from, to.max(mark) + 6.0);
            bars += &format!(
                r##"<text x="8" y="{line}" font-weight="bold">{about}</text><text x="390" y="{line}" text-anchor="end">{figure}</text>
<rect x="{from:.0}" y="{y}" width="{width:.0}" height="16" fill="{colour}"/><path d="M{mark:.0} {y}v16" stroke="#000" stroke-width="2"/>
<text x="{label:.0}" y="{line}">{lead:.2}× {peer}</text>
"##
            );
            y += ROW;
        }
    }
    let grid = [0.5, 1.0, 2.0, 4.0, 8.0, 16.0].map(|lead| {
        let x = x_of(lead);
        format!(r##"<path d="M{x} {TOP}V{y}" stroke="#ddd"/><text x="{x}" y="38" text-anchor="middle">{lead}×</text>"##)
    });
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 {}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="#fff"/>
<text x="8" y="18" font-size="14">How many times better umavez is than the best peer. A black mark is the goal, and an orange bar misses it.</text>
{}
{bars}</svg>
"##,
        y + 6,
        grid.concat()
    )
}
