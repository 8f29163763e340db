package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandq/sandq/api"
)

// jobFlags is a job as the command line describes it.
type jobFlags struct {
	job                      api.JobRequest
	shell, code, stdin       string
	interactive, noWarm      bool
	env, labels, files, args []string
	judging                  judgeFlags
}

func (f *jobFlags) register(cmd *cobra.Command) {
	flags, job := cmd.Flags(), &f.job
	flags.StringVar(&f.shell, "shell", "", "run a shell `SCRIPT` in place of ARGV")
	flags.BoolVar(&job.Login, "login", false, "run --shell as a login shell")
	flags.StringVar(&f.code, "code", "", "run the program in `FILE` (- for stdin) in place of ARGV")
	flags.StringVar(&job.Language, "language", "", "the `LANGUAGE` of --code (default by its extension, or else python)")
	flags.BoolVar(&f.noWarm, "no-warm", false, "start Python afresh, and not as a fork of a warm interpreter")
	flags.StringVar(&job.Command, "command", "", "run the template's command with this `NAME` in place of ARGV")
	flags.StringArrayVarP(&f.args, "arg", "a", nil, "give --command the argument `NAME=VALUE` (repeatable)")

	flags.StringVar(&job.ID, "id", "", "the job's `ID`; the same id and job never run twice (default random)")
	flags.StringVar(&job.Name, "name", "", "free `TEXT`, shown in lists")
	flags.StringArrayVarP(&f.labels, "label", "l", nil, "attach `KEY=VALUE` to the job (repeatable)")
	flags.StringVarP(&job.Template, "template", "t", "", "the `TEMPLATE` to run in (default \"default\")")
	flags.StringVar(&job.Image, "image", "", "an `IMAGE` in place of the template's, where it allows that")
	flags.StringVarP(&job.Session, "session", "s", "", "run in the session with this `ID`")
	flags.BoolVar(&job.Background, "background", false, "let the session's later jobs start meanwhile; implies --detach")
	flags.BoolVar(&job.Parallel, "parallel", false, "start at once, beside the session's other jobs; Python code then has none of its variables")
	flags.StringVar(&job.Snapshot, "snapshot", "", "start with the files of the snapshot with this `ID` or name")

	registerEnv(cmd, &f.env)
	flags.StringVarP(&job.Cwd, "cwd", "w", "", "the `FOLDER` to start in")
	flags.StringVarP(&job.User, "user", "u", "", "run as `USER[:GROUP]`, by name or number")
	flags.StringArrayVarP(&f.files, "file", "f", nil, "copy in a file or folder, as `[DEST=]SOURCE` (repeatable)")
	flags.BoolVarP(&f.interactive, "interactive", "i", false, "read stdin to its end, and give it to the job")
	flags.StringVar(&f.stdin, "stdin", "", "give the job `FILE` as its stdin")
	flags.StringArrayVar(&job.Outputs, "output", nil, "bring back the files that match `GLOB` (repeatable)")

	f.judging.register(cmd, job)

	registerLimits(cmd, &job.Limits, &job.BuildLimits)
	flags.StringVar((*string)(&job.Keep), "keep", "", "the `PART` of longer output to keep: head (default) or ends")
	flags.BoolVar(&job.MergeStderr, "merge-stderr", false, "send stderr to stdout, for one ordered log")

	flags.BoolVar(&job.Idempotent, "idempotent", false, "allow another start after a failure of sandq's own")
	flags.StringVar((*string)(&job.Priority), "priority", "", "the `LEVEL`: high, normal (default) or low")
	flags.Var((*seconds)(&job.StartWithinS), "start-within", "expire the job unless it starts within `TIME`")
	flags.Var((*lifespan)(&job.RetentionS), "retention", "delete its output and files this `TIME` after its end")
}

func registerLimits(cmd *cobra.Command, limits, build *api.Limits) {
	flags := cmd.Flags()
	flags.Var((*seconds)(&limits.TimeoutS), "timeout", "limit the wall `TIME`, such as 30 or 1m30s")
	flags.Var((*seconds)(&limits.CPUTimeS), "cpu-time", "limit the CPU `TIME` of all processes")
	flags.Float64Var(&limits.CPUs, "cpus", 0, "use at most `N` CPUs at once")
	flags.Int64Var(&limits.MemoryMB, "memory-mb", 0, "limit memory to `N` MiB")
	flags.Int64Var(&limits.StackMB, "stack-mb", 0, "let the main thread's stack grow to `N` MiB")
	flags.Int64Var(&limits.DiskMB, "disk-mb", 0, "limit the disk to `N` MiB")
	flags.Int64Var(&limits.PIDs, "pids", 0, "allow `N` processes and threads at once")
	flags.Int64Var(&limits.OutputBytes, "output-bytes", 0, "keep `N` bytes of each of stdout and stderr")
	flags.Var((*seconds)(&build.TimeoutS), "build-timeout", "limit the wall `TIME` of the build of code")
	flags.Int64Var(&build.MemoryMB, "build-memory-mb", 0, "limit the memory of the build to `N` MiB")
}

func registerEnv(cmd *cobra.Command, pairs *[]string) {
	cmd.Flags().StringArrayVarP(pairs, "env", "e", nil, "set `NAME[=VALUE]`; a bare name copies your value (repeatable)")
}

func parseEnv(cmd *cobra.Command, pairs []string) (map[string]string, error) {
	env := map[string]string{}
	for _, pair := range pairs {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			if value, ok = os.LookupEnv(name); !ok {
				return nil, usageError(cmd, "--env %s has no value, and is not set here", api.Quote(name))
			}
		}
		env[name] = value
	}
	return env, nil
}

// request returns a valid job that lacks only its files, stdin and cases, so that a
// mistake is reported before anything is uploaded.
func (f *jobFlags) request(cmd *cobra.Command, argv []string) (job api.JobRequest, err error) {
	job = f.job
	given := cmd.Flags().Changed
	if err := refuseEmpty(cmd, "id", "session", "snapshot", "command"); err != nil {
		return job, err
	}
	if f.noWarm {
		job.Warm = new(false)
	}
	if f.interactive && f.stdin == "" {
		f.stdin = "-"
	}
	switch {
	case f.interactive && f.stdin != "-":
		return job, usageError(cmd, "give -i or --stdin, not both")
	case f.code == "-" && f.stdin == "-":
		return job, usageError(cmd, "stdin cannot be both the program and its input")
	case given("command") && (len(argv) > 0 || given("shell") || given("code")):
		return job, usageError(cmd, "--command takes its arguments as --arg NAME=VALUE, and does not go with ARGV, --shell or --code")
	case given("command"), f.judging.hasTests() && len(argv) == 0 && !given("shell") && !given("code"):
	case len(argv) > 0 && !given("shell") && !given("code"):
		job.Argv = argv
	case len(argv) == 0 && given("shell") && !given("code"):
		job.Shell = &f.shell
	case len(argv) == 0 && !given("shell") && given("code"):
		if language := languageOfExtension[filepath.Ext(f.code)]; language != api.DefaultLanguage {
			job.Language = cmp.Or(job.Language, language)
		}
		if job.Code, err = readCode(f.code, cmd.InOrStdin()); err != nil {
			return job, fmt.Errorf("--code: %w", err)
		}
	default:
		return job, usageError(cmd, "give exactly one of a command, --shell and --code, as in \"sandq run -- echo hi\"")
	}
	if len(f.args) > 0 {
		if job.Args, err = parseArgs(cmd, f.args); err != nil {
			return job, err
		}
	}
	if job.Env, err = parseEnv(cmd, f.env); err != nil {
		return job, err
	}
	if job.Labels, err = parseLabels(cmd, f.labels); err != nil {
		return job, err
	}
	if err := f.judging.describe(cmd, &job); err != nil {
		return job, err
	}
	if err := job.Validate(); err != nil {
		return job, err
	}
	return job, nil
}

// seconds is a flag that takes a number of seconds, or a duration with units.
type seconds float64

func (s *seconds) Type() string   { return "time" }
func (s *seconds) String() string { return strconv.FormatFloat(float64(*s), 'f', -1, 64) }

func (s *seconds) Set(text string) error {
	value, err := strconv.ParseFloat(text, 64)
	if err != nil {
		var d time.Duration
		d, err = time.ParseDuration(text)
		value = d.Seconds()
	}
	if err != nil || value <= 0 || math.IsNaN(value) || math.IsInf(value, 0) {
		return errors.New("give a time above 0, such as 30, 0.5, 500ms or 1m30s")
	}
	*s = seconds(value)
	return nil
}
