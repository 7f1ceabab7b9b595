// Tracks each report's workflow and run. The editor hands a report to whichever workflow is open when it comes.
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";

// Each workflow is mapped to its last run, and to its nodes' last reports by the server's ids, with the newest last.
const histories = new WeakMap();
const runsById = new Map();
let queueing = Promise.resolve();

export const openWorkflow = () => app.extensionManager.workflow.activeWorkflow;

function beginRun(workflow) {
  if (!histories.has(workflow)) histories.set(workflow, { reports: new Map() });
  const history = histories.get(workflow);
  history.lastRun = { history: new WeakRef(history), state: "unfinished", cached: new Set() };
  return history.lastRun;
}

/** Calls `hear` with each such event that concerns a run from a workflow in this window. */
function onRun(event, hear) {
  api.addEventListener(event, async ({ detail }) => {
    // A cached run can finish before the server has said that it took it.
    await queueing;
    const run = runsById.get(detail.prompt_id);
    const history = run?.history.deref();
    if (history) hear(run, detail, history);
  });
}

export function followRuns() {
  const queuePrompt = api.queuePrompt;
  api.queuePrompt = function (...args) {
    const run = beginRun(openWorkflow());
    const queued = queuePrompt.apply(this, args);
    const noted = queued.then(
      (answer) => runsById.set(answer.prompt_id, run),
      () => (run.state = "failed"),
    );
    queueing = Promise.allSettled([queueing, noted]);
    return queued;
  };
  // A run can be put at the front of the queue, so the last to start need not be the last that was queued.
  onRun("execution_start", (run, _, history) => (history.lastRun = run));
  onRun("execution_cached", (run, { nodes }) => (run.cached = new Set(nodes)));
  onRun("execution_success", (run) => (run.state = "finished"));
  onRun("execution_error", (run) => (run.state = "failed"));
  onRun("execution_interrupted", (run) => (run.state = "failed"));
  onRun("executed", (run, { node, output }, { reports }) => {
    if (!output?.samecast_report) return;
    reports.delete(node);
    reports.set(node, { output, run });
  });
}

/** Says why the last run did not write this node's report, unless it did. */
function whyOld(id, report, lastRun) {
  const cached = lastRun.cached.has(id);
  if (report.run === lastRun && !cached) return undefined;
  if (lastRun.state === "failed") return "the last run did not finish";
  if (lastRun.state === "unfinished") return "the new one has not finished";
  return cached ? "nothing had changed, so this node did not run again" : "the last run left this node out";
}

/** Gives the open workflow's newest report from any of these ids, with a `notice` if it is from an earlier run. */
export function lastReport(ids) {
  const history = histories.get(openWorkflow());
  const [id, report] = [...(history?.reports ?? [])].findLast(([reporter]) => ids.includes(reporter)) ?? [];
  if (!report) return {};
  const reason = whyOld(id, report, history.lastRun);
  return { id, output: report.output, notice: reason && `This report is from an earlier run: ${reason}.` };
}
