#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cstdlib>
#include <iostream>

#include "client/commands.h"
#include "client/completion.h"
#include "client/text.h"
#include "client/usage_examples.h"
#include "common/task.h"
#include "common/version.h"

namespace octet::client {
namespace {

using Command = absl::StatusOr<ExitStatus> (*)(const Arguments&);

constexpr const char* kFooter = R"(Examples:
  octet run job.yaml --set optimizer.learning_rate=3e-4
  octet watch $(octet submit job.yaml)

Exit status: 0 done, 1 the job failed, 2 bad usage, spec or input, 3 outcome unknown.)";

// The verbs and their flags.
class CommandLine {
 public:
  CommandLine() {
    if (const char* server = std::getenv("OCTET_SERVER"); server != nullptr && *server != '\0') {
      arguments_.connection.server = server;
      arguments_.names_server = true;
    }
    app_.set_version_flag("--version", std::string("octet ") + Version());
    app_.require_subcommand(0, 1);
    app_.footer(kFooter);
    // Also before the verb, so that a shell alias can name the cluster.
    AddConnection(app_);

    // In the order of --help.
    AddRunVerb();
    AddTrialVerbs();
    AddResultVerbs();
    AddImportVerb();
    AddQueueVerbs();
    AddOperatorVerbs();
    AddVerb("doctor", "Check this machine's GPUs, driver and libraries", Doctor);
    CLI::App& completion = AddVerb(
        "completion", "Print the script that completes commands in a shell", PrintCompletionScript);
    completion.remove_option(completion.get_option("--json"));
    completion.add_option("SHELL", arguments_.shell)->required()->check(CLI::IsMember(kShells));
  }

  absl::StatusOr<ExitStatus> Execute(int argc, char** argv) {
    if (argc > 1 && std::string(argv[1]) == kCompleteVerb) {
      PrintCompletions(app_, arguments_, {argv + 2, argv + argc});
      return ExitStatus::kDone;
    }
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& request) {
      app_.exit(request);
      return ExitStatus::kDone;
    } catch (const CLI::ParseError& error) {
      return Misuse(error.what());
    }
    if (command_ == nullptr) {
      std::cerr << app_.help();
      return ExitStatus::kBadInput;
    }
    if (const double seconds = arguments_.timeout_seconds.value_or(0);
        !(seconds >= 0 && seconds <= 1e9)) {
      return Misuse("--timeout must be from 0 to 1e9 seconds");
    }
    if (command_ == Run && app_.count("--server") > 0) {
      return Misuse("`run` trains on this machine; use `submit` with --server");
    }
    return command_(arguments_);
  }

 private:
  absl::Status Misuse(const std::string& message) const {
    const std::vector<CLI::App*> verbs = app_.get_subcommands();
    const std::string verb = verbs.empty() ? "" : verbs[0]->get_name() + " ";
    return absl::InvalidArgumentError(message + "; see `octet " + verb + "--help`");
  }

  CLI::App& AddVerb(const char* name, const char* purpose, Command command) {
    CLI::App& verb = *app_.add_subcommand(name, purpose);
    verb.footer(UsageExamples(name));
    verb.callback([this, command] { command_ = command; });
    verb.add_flag("--json", arguments_.json, "Print the result as JSON");
    return verb;
  }

  CLI::App& AddClusterVerb(const char* name, const char* purpose, Command command) {
    CLI::App& verb = AddVerb(name, purpose, command);
    AddConnection(verb);
    return verb;
  }

  CLI::App& AddJobVerb(const char* name, const char* purpose, Command command) {
    CLI::App& verb = AddClusterVerb(name, purpose, command);
    verb.add_option("ID", arguments_.job, "The job's id, or its start")->required();
    return verb;
  }

  CLI::App& AddNodeVerb(const char* name, const char* purpose, Command command) {
    CLI::App& verb = AddClusterVerb(name, purpose, command);
    verb.add_option("NODE", arguments_.node, "The worker's name")->required();
    return verb;
  }

  CLI::App& AddCheckpointVerb(const char* name, const char* purpose, Command command) {
    CLI::App& verb = AddClusterVerb(name, purpose, command);
    AddSpec(verb);
    verb.add_option("--checkpoint", arguments_.checkpoint,
                    "start, last, best or a checkpoint's folder; default: last");
    return verb;
  }

  void AddRunVerb() {
    CLI::App& run = AddVerb("run", "Train on this machine", Run);
    AddSpec(run);
    run.add_option("--metrics-listen", arguments_.metrics_listen, "Serve /metrics on HOST:PORT");
    run.add_option("--workers", arguments_.workers,
                   "Split the ranks over this many workers, each counted as a node")
        ->check(CLI::Range(1, 64));
    run.add_option("--test-ranks-per-gpu", arguments_.ranks_per_gpu,
                   "Count each GPU this many times; slow, and only for tests")
        ->check(CLI::Range(1, 64));
  }

  void AddTrialVerbs() {
    CLI::App& plan =
        AddClusterVerb("plan", "Say what a job would choose and need, and whether it fits", Plan);
    AddSpec(plan);
    plan.add_option("--gpu", arguments_.gpu, "Plan for a card that is not here, such as h100-80gb")
        ->type_name("CARD");
    plan.add_option("--gpus-per-node", arguments_.gpus_per_node,
                    "Default: those that are here, or up to 8 of a named card")
        ->check(CLI::Range(1, kMaxPlanRanks));
    plan.add_option("--link", arguments_.link,
                    "Each node's link to the others, such as 100Gbit; default: 200Gbit a rank")
        ->type_name("RATE");
    plan.add_flag("--ops", arguments_.list_ops, "Also list the ops that a micro-batch runs");
    CLI::App& bench = AddClusterVerb("bench", "Time a job in BF16 and in FP8", Bench);
    AddSpec(bench);
    bench.add_option("--steps", arguments_.steps, "How many to time in each; default: 3")
        ->check(CLI::Range(1, kMaxBenchSteps));
    CLI::App& preview =
        AddClusterVerb("preview", "Show a job's first samples as the model sees them", Preview);
    AddSpec(preview);
    preview.add_option("--samples", arguments_.samples, "How many to show; default: 3")
        ->check(CLI::Range(1, kMaxPreviewSamples));
  }

  void AddResultVerbs() {
    AddCheckpointVerb("eval", "Measure a checkpoint's loss and accuracy on data.eval", Eval);
    CLI::App& exporter =
        AddCheckpointVerb("export", "Write a checkpoint as a model folder", Export);
    exporter.add_option("--to", arguments_.folder, "A new or empty folder")
        ->type_name("DIR")
        ->required();
    exporter.add_flag("--merge", arguments_.merge, "Merge the adapter into the whole model");
    CLI::App& generate =
        AddCheckpointVerb("generate", "Show a checkpoint's answer to a prompt", Generate);
    generate.add_option("--prompt", arguments_.prompt, "The user's message")->required();
    CLI::Option* system = generate.add_option("--system", arguments_.system, "A system message");
    generate.add_flag("--raw", arguments_.raw, "Continue the prompt with no chat template")
        ->excludes(system);
    generate.add_option("--max-tokens", arguments_.max_tokens, "The most new tokens; default: 128")
        ->check(CLI::Range(1, kMaxNewTokens));
    generate.add_option("--temperature", arguments_.temperature,
                        "Sample; default: 0, which is greedy");
    generate.add_option("--seed", arguments_.seed, "For sampling; default: 0");
  }

  void AddImportVerb() {
    CLI::App& importer =
        AddVerb("import", "Turn another trainer's configs into a job spec", Import);
    importer.add_option("FILE", arguments_.files, "One config or more, in YAML or JSON")
        ->required();
    importer.add_option("--from", arguments_.tool, "Whose defaults apply; default: the keys tell")
        ->transform(CLI::IsMember({"trainer", "trl", "axolotl", "llamafactory"}, CLI::ignore_case));
  }

  void AddQueueVerbs() {
    CLI::App& submit =
        AddClusterVerb("submit", "Queue a job on a cluster and print its id", Submit);
    AddSpec(submit);
    submit
        .add_option("--sweep", arguments_.sweeps,
                    "Queue a job for each value; if repeated, for each combination")
        ->allow_extra_args(false)
        ->type_name("FIELD=A,B,C");
    AddFilters(AddClusterVerb("list", "List the jobs, newest first", List));
    AddClusterVerb("compare", "Show how runs differ and which did best", Compare)
        .add_option("ID_OR_FOLDER", arguments_.runs,
                    "Jobs, output folders, or the folder of a whole sweep")
        ->required();
    AddJobVerb("status", "Show one job", Status);
    AddJobVerb("watch", "Show a job's progress until it ends", Watch);
    AddJobVerb("logs", "Print a job's log", Logs)
        .add_flag("-f,--follow", arguments_.follow, "Go on until the job ends");
    AddJobVerb("wait", "Wait for a job to end, and exit with its outcome", Wait)
        .add_option("--timeout", arguments_.timeout_seconds, "Give up after 90, 90s, 15m or 2h")
        ->transform(CLI::AsNumberWithUnit(
            std::map<std::string, double>{{"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}}))
        ->type_name("TIME");
    AddJobVerb("pause", "Save a job and free its slots", Pause);
    AddJobVerb("resume", "Queue a paused job again", Resume);
    AddJobVerb("checkpoint", "Save a running job now", Checkpoint);
    AddJobVerb("cancel", "Stop a job", Cancel);
    AddJobVerb("delete", "Forget a job that has ended, but keep its output", Delete);
  }

  void AddOperatorVerbs() {
    AddClusterVerb("nodes", "List the workers", Nodes);
    AddClusterVerb("users", "List the users with their limits and GPU time", Users);
    CLI::App& drain = AddNodeVerb(
        "drain", "Give a worker no new jobs, and move those that can go elsewhere", Drain);
    CLI::Option* keep_jobs =
        drain.add_flag("--keep-jobs", arguments_.keep_jobs, "Let its jobs run on to their end");
    drain.add_flag("--requeue", arguments_.requeue, "Also requeue jobs with nowhere else to go")
        ->excludes(keep_jobs);
    AddNodeVerb("undrain", "Give a drained worker jobs again", Undrain);
  }

  void AddSpec(CLI::App& verb) {
    verb.add_option("JOB", arguments_.job, "A job spec in YAML or JSON")->required();
    verb.add_option("--set", arguments_.overrides, "Override a field of the spec; may be repeated")
        ->allow_extra_args(false)
        ->type_name("FIELD=VALUE");
  }

  void AddFilters(CLI::App& verb) {
    verb.add_option("--owner", arguments_.owner, "Only this user's jobs")->type_name("NAME");
    verb.add_option("--state", arguments_.states, "Only jobs in this state; may be repeated")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->type_name("STATE");
    verb.add_option("--label", arguments_.labels, "Only jobs with this label; may be repeated")
        ->allow_extra_args(false)
        ->type_name("NAME=VALUE");
  }

  void AddConnection(CLI::App& app) {
    rpc::ConnectionOptions& connection = arguments_.connection;
    app.add_option(
           "--server", connection.server,
           "The coordinator; default: $OCTET_SERVER, or " + std::string(rpc::kDefaultServerAddress))
        ->type_name("HOST:PORT")
        ->each([this](const std::string& /*server*/) { arguments_.names_server = true; });
    app.add_option("--tls-ca", connection.tls_ca, "Use TLS, and trust this authority")
        ->type_name("FILE");
    app.add_option("--token-file", connection.token_file, "The token; default: $OCTET_TOKEN")
        ->type_name("FILE");
    app.add_flag("--insecure", connection.insecure, "Allow a remote server without TLS or a token");
  }

  CLI::App app_{"Trains language models in FP8 or BF16.", "octet"};
  Arguments arguments_;
  Command command_ = nullptr;
};

}  // namespace
}  // namespace octet::client

int main(int argc, char** argv) {
  using octet::client::ExitStatus;
  absl::StatusOr<ExitStatus> result = octet::client::CommandLine().Execute(argc, argv);
  if (result.ok() && !std::cout.flush()) {
    result = absl::InternalError("cannot write the result to standard output");
  }
  if (result.ok()) return static_cast<int>(*result);
  const std::string message(result.status().message());
  std::cerr << "octet: " + octet::client::PlainText(message) + "\n";
  return static_cast<int>(octet::client::ExitStatusOf(result.status()));
}
