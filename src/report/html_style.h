#pragma once

#include <string_view>

namespace tensorsan {

inline constexpr std::string_view kHtmlStyle = R"css(
:root { color-scheme: light dark;
  --page: #f5f6f8; --card: #fff; --well: #f5f6f8; --ink: #1b2230; --soft: #5c6778; --line: #d9dee6;
  --data: #3b6fd4; --error: #cf2a35; --note: #9a6200; --good: #1a7f45;
  --error-wash: #fdeced; --note-wash: #fdf3dc; --good-wash: #e3f5ea;
  --mono: ui-monospace, "SF Mono", Menlo, Consolas, "DejaVu Sans Mono", monospace; }
@media (prefers-color-scheme: dark) { :root {
  --page: #0f131a; --card: #181e28; --well: #11161e; --ink: #e3e8f0; --soft: #98a3b5; --line: #313b4b;
  --data: #6c9bf5; --error: #ff7079; --note: #e7b549; --good: #56cf8b;
  --error-wash: #391e25; --note-wash: #332b18; --good-wash: #173326; } }
.error { --tone: var(--error); --wash: var(--error-wash); }
.note, .beyond { --tone: var(--note); --wash: var(--note-wash); }
.good { --tone: var(--good); --wash: var(--good-wash); }
.muted { --tone: var(--soft); --wash: var(--well); }
* { box-sizing: border-box; }
body { margin: 0 auto; padding: 20px 24px 48px; max-width: 1140px; background: var(--page); color: var(--ink);
  font: 14px/1.45 system-ui, "Segoe UI", "DejaVu Sans", sans-serif; overflow-wrap: anywhere; }
header { display: flex; gap: 8px 16px; align-items: center; justify-content: space-between; flex-wrap: wrap; }
h1 { margin: 0; font-size: 20px; }
h1 span { color: var(--data); }
h2 { margin: 0; font-size: 15px; }
p { margin: 2px 0 8px; color: var(--soft); font-size: 13px; }
section, .finding { margin-top: 14px; padding: 14px 18px; background: var(--card); border: 1px solid var(--line);
  border-radius: 10px; }
.pill { padding: 2px 10px; border-radius: 99px; background: var(--wash); color: var(--tone); font-weight: 600;
  white-space: nowrap; }
header .pill { padding: 6px 16px; font-size: 15px; }
summary { cursor: pointer; }
section summary { margin-top: 10px; color: var(--soft); }
.finding { border-left: 4px solid var(--tone); }
.finding > summary { font-size: 15px; font-weight: 600; }
.finding > summary .pill { margin-right: 6px; font-size: 13px; }
dl { display: grid; grid-template-columns: max-content minmax(0, 1fr); gap: 2px 16px; margin: 10px 0; }
dt { color: var(--soft); font-size: 13px; }
dd { margin: 0; font: 12.5px/1.5 var(--mono); }
dt.help, dt.help + dd { color: var(--good); }
.evidence { display: flex; gap: 12px 18px; flex-wrap: wrap; margin: 10px 0; }
.evidence pre { flex: 1 1 420px; min-width: 0; }
.evidence figure { flex: 0 0 250px; }
pre { margin: 0; padding: 8px 0; overflow-x: auto; background: var(--well); border-radius: 8px;
  font: 12px/1.6 var(--mono); }
pre span, pre mark { display: block; width: max-content; min-width: 100%; padding-right: 12px; }
pre mark { background: var(--wash); color: inherit; box-shadow: inset 3px 0 var(--tone); }
pre i { display: inline-block; width: 52px; padding-right: 14px; color: var(--soft); font-style: normal;
  text-align: right; user-select: none; }
.gallery { display: grid; grid-template-columns: repeat(auto-fill, minmax(230px, 1fr)); gap: 14px 22px; margin-top: 8px; }
figure { margin: 0; }
figcaption { color: var(--soft); font-size: 11.5px; }
figcaption b { display: block; color: var(--ink); font: 11.5px var(--mono); }
.scroll { overflow-x: auto; }
.scroll svg { min-width: 720px; }
table { width: 100%; margin-top: 6px; border-collapse: collapse; }
th { color: var(--soft); font-size: 12px; font-weight: 500; text-align: left; }
td { border-top: 1px solid var(--line); font: 12px/1.5 var(--mono); }
th, td { padding: 4px 16px 4px 0; overflow-wrap: normal; }
.number { text-align: right; white-space: nowrap; }
svg { display: block; width: 100%; font-size: 11px; }
svg text { fill: var(--soft); }
.histogram { font-size: 10px; }
.end { text-anchor: end; }
.middle { text-anchor: middle; }
.over { fill: var(--error-wash); }
.subnormal { fill: var(--well); }
.under { fill: var(--note-wash); }
.grid { stroke: var(--line); }
.limit { stroke: var(--error); stroke-dasharray: 5 3; }
.layer:not(.error, .beyond), .bin:not(.error), .box:not(.error, .note) { --tone: var(--data); }
.layer rect, .bin { fill: var(--tone); }
.layer path { stroke: var(--tone); opacity: .6; }
.layer .hit { fill: transparent; }
.layer:hover .hit { fill: var(--line); }
.nonfinite { fill: var(--ink); }
.marker circle { fill: var(--tone); stroke: var(--card); }
.marker text { fill: var(--card); font-weight: 700; }
.box rect { fill: var(--well); stroke: var(--line); }
.box .op { fill: var(--ink); font-size: 12.5px; font-weight: 600; }
.box .name { font-family: var(--mono); }
.box.harmed rect { stroke: var(--tone); }
.box.origin rect { fill: var(--wash); stroke: var(--tone); stroke-width: 2; }
.edge { fill: none; stroke: var(--soft); stroke-width: 1.2; }
.edge.error, .edge.note { stroke: var(--tone); stroke-width: 1.8; }
)css";

}  // namespace tensorsan
