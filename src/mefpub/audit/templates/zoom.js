// Zooms the coverage strip. GTCs are BigInts, since a Number rounds above 2**53.
"use strict";
const NARROWEST = 3n, STEP = 10n, FEWEST = 10n;
const least = (a, b) => (a < b ? a : b);
const most = (a, b) => (a > b ? a : b);
const parseRun = (text) => text.split("-").map(BigInt);

for (const strip of document.querySelectorAll(".coverage")) {
  const article = strip.closest("article");
  const part = (name) => strip.querySelector(name);
  const columns = BigInt(part("svg").viewBox.baseVal.width);
  const [first, last] = parseRun(strip.dataset.span);
  const whole = last - first + 1n;
  let low = first, width = whole;

  const outline = (path) => {
    path.runs ??= path.dataset.runs.split(" ").filter(Boolean).map(parseRun);
    let marks = "", drawn = 0n;
    for (const [from, to] of path.runs) {
      if (to < low || from >= low + width) continue;
      const left = least((most(from - low, 0n) * columns) / width, columns - NARROWEST);
      const right = most((least(to + 1n - low, width) * columns) / width, left + NARROWEST);
      if (right > drawn) marks += `M${left} 0h${right - left}v1h-${right - left}z`;
      drawn = most(drawn, right);
    }
    return marks;
  };

  const show = (middle, wanted) => {
    width = least(most(wanted, FEWEST), whole);
    low = least(most(middle - width / 2n, first), last + 1n - width);
    for (const path of strip.querySelectorAll("path")) path.setAttribute("d", outline(path));
    part(".low").textContent = low;
    part(".high").textContent = low + width - 1n;
    part(".wide").textContent = `${width.toLocaleString("en")} GTC${width === 1n ? "" : "s"}`;
    part(".out").disabled = part(".all").disabled = width === whole;
  };

  // A mark is wider than its GTCs, so a click aims at the run under it and not at the pixel.
  const aim = (svg, event) => {
    const box = svg.getBoundingClientRect(), path = svg.querySelector("path");
    const at = low + (BigInt(Math.round((1e6 * (event.clientX - box.left)) / box.width)) * width) / 1000000n;
    const slack = (2n * NARROWEST * width) / columns;
    outline(path);
    const near = path.runs.find(([from, to]) => from - slack <= at && at <= to + slack);
    return near ? least(most(at, near[0]), near[1]) : at;
  };

  article.addEventListener("click", (event) => {
    const hit = event.target.closest(".zoom, .coverage svg, .out, .all");
    if (!hit) return;
    if (hit.matches(".zoom")) {
      const [from, to] = parseRun(hit.dataset.run);
      show((from + to + 1n) / 2n, (to - from + 1n) * STEP);
      strip.scrollIntoView({ block: "nearest" });
    } else if (hit.matches("svg")) show(aim(hit, event), width / STEP);
    else show(low + width / 2n, hit.matches(".out") ? width * STEP : whole);
  });
  part(".out").disabled = part(".all").disabled = true;
  part(".scripted").hidden = false;
  article.classList.add("live");
}
