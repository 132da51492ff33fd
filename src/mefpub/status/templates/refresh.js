const EVERY = 5000, TIMEOUT = 10000;
const lost = document.getElementById("lost");
let timer, isAsking = false;

function show(page) {
  const selection = getSelection();
  for (const part of [...page.querySelectorAll("main > *")]) {
    const old = document.getElementById(part.id);
    // Somebody may be copying a command. The verdict never waits for that.
    const isInUse = part.id === "notes" && !selection.isCollapsed && old.contains(selection.anchorNode);
    if (!isInUse && !old.isEqualNode(part)) old.replaceWith(part);
  }
  document.title = page.title;
}

async function refresh() {
  if (isAsking) return;
  isAsking = true;
  clearTimeout(timer);
  try {
    const reply = await fetch(location.pathname, { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT) });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    // A proxy may answer for a service that does not.
    if (!reply.ok || !page.getElementById("verdict")) throw new Error(reply.statusText);
    show(page);
    lost.hidden = true;
  } catch {
    lost.querySelector("span").textContent = document.querySelector("time").textContent;
    lost.hidden = false;
    document.title = "No answer · mefpub";
  }
  isAsking = false;
  timer = setTimeout(refresh, EVERY);
}

timer = setTimeout(refresh, EVERY);
// A phone stops the timers of a page that is not shown.
document.addEventListener("visibilitychange", () => document.hidden || refresh());
