package api

import (
	"maps"
	"slices"
	"strings"
)

// Bounds on a request, whatever its template.
const (
	MaxRequestBytes = 32 << 20
	// MaxArgBytes is what Linux takes for one argument or one NAME=value pair.
	MaxArgBytes = 128<<10 - 1
	// MaxArgsBytes bounds argv, and separately env, so that both fit one exec.
	MaxArgsBytes  = 512 << 10
	MaxFiles      = 10_000
	MaxPathBytes  = 1024
	MaxNameBytes  = 1024
	MaxLabels     = 64
	MaxLabelBytes = 1024

	maxIDBytes, maxUserBytes = 64, 256
	maxSeconds               = 30 * 24 * 3600
	// argOverhead is the pointer and the NUL that each argument costs.
	argOverhead = 9
)

// Validate checks all that can be known without the job's template, and
// returns the first fault.
func (r *JobRequest) Validate() *Error {
	for _, check := range []func() *Error{
		r.validateNames, r.validateTests, r.validateCommand, r.validateInput, r.validateFiles, r.validateOptions, r.Limits.Validate,
		r.validateBuild, r.validateCall, r.validateCases, r.validateJudgePrograms, r.validateOutputs, r.validateSession,
	} {
		if err := check(); err != nil {
			return err
		}
	}
	return nil
}

func (r *JobRequest) validateNames() *Error {
	if r.ID != "" && !ValidID(r.ID) {
		return Invalid("id", "is %s, but must be %s", Quote(r.ID), IDRule).Suggest("Put free text in name instead.").limitIf(len(r.ID) > maxIDBytes, maxIDBytes)
	}
	if err := tooLong("name", len(r.Name), MaxNameBytes); err != nil {
		return err
	}
	if err := tooLong("image", len(r.Image), MaxNameBytes); err != nil {
		return err
	}
	if len(r.Labels) > MaxLabels {
		return Exceeded("labels", MaxLabels, "has %d entries, above the limit of %d", len(r.Labels), MaxLabels)
	}
	for _, key := range slices.Sorted(maps.Keys(r.Labels)) {
		if err := tooLong(entry("labels", key), len(key)+len(r.Labels[key]), MaxLabelBytes); err != nil {
			return err
		}
	}
	return nil
}

func (r *JobRequest) validateCommand() *Error {
	if n := count(r.Argv != nil, r.Shell != nil, r.Code != nil, r.Command != ""); n != 1 && r.Tests == nil {
		return NewError(CodeInvalidRequest, "a job needs exactly one of argv, shell, code and command, and this one has %d", n).At("argv").
			Suggest(`Send {"argv": ["echo", "hi"]}, {"shell": "echo hi"} or {"code": "print('hi')"}.`)
	}
	switch {
	case r.Language != "" && r.Code == nil && r.Tests == nil:
		return Invalid("language", "is set, but the job has no code").Suggest("Remove language, or send the program as code.")
	case r.Login && r.Shell == nil:
		return Invalid("login", "is set, but the job has no shell").Suggest("Remove login, or send the command as shell.")
	case len(r.Args) > 0 && r.Command == "":
		return Invalid("args", "is set, but the job has no command").Suggest("Name one of the template's commands, or put the arguments in argv.")
	case r.Shell != nil:
		return noNUL("shell", *r.Shell)
	case r.Argv != nil && (len(r.Argv) == 0 || r.Argv[0] == ""):
		return Invalid("argv", "names no command").Suggest("Put the program to run first in argv.")
	}
	return validateArgs("argv", r.Argv)
}

// validateArgs checks that args fit an exec.
func validateArgs(field string, args []string) *Error {
	total := 0
	for _, arg := range args {
		if err := validateArg(field, arg); err != nil {
			return err
		}
		total += len(arg) + argOverhead
	}
	return tooLong(field, total, MaxArgsBytes)
}

func validateStdin(text string, data []byte, blob string) *Error {
	if count(text != "", len(data) > 0, blob != "") > 1 {
		return Invalid("stdin", "is given more than once").Suggest("Keep one of stdin, stdin_base64 and stdin_blob.")
	}
	if blob != "" {
		return ValidateDigest("stdin_blob", blob)
	}
	return nil
}

func (r *JobRequest) validateInput() *Error {
	if err := validateStdin(r.Stdin, r.StdinBase64, r.StdinBlob); err != nil {
		return err
	}
	if r.Cwd != "" {
		if err := ValidatePath("cwd", r.Cwd); err != nil {
			return err
		}
	}
	if err := ValidateUser(r.User); err != nil {
		return err
	}
	return ValidateEnv(r.Env)
}

func (r *JobRequest) validateOptions() *Error {
	if !slices.Contains([]Priority{"", PriorityHigh, PriorityNormal, PriorityLow}, r.Priority) {
		return Invalid("priority", "is %s", Quote(string(r.Priority))).Suggest("Use high, normal or low.")
	}
	if !slices.Contains([]Keep{"", KeepHead, KeepEnds}, r.Keep) {
		return Invalid("keep", "is %s", Quote(string(r.Keep))).Suggest("Use head or ends.")
	}
	if r.StartWithinS > maxSeconds {
		return Exceeded("start_within_s", maxSeconds, "is %s, above the limit of %d", number(r.StartWithinS), maxSeconds)
	}
	if r.StartWithinS < 0 {
		return Invalid("start_within_s", "is negative").Suggest("Give a time above 0, or leave it out to wait for ever.")
	}
	return validateRetention(r.RetentionS)
}

// ValidateEnv checks that env has POSIX names and fits an exec.
func ValidateEnv(env map[string]string) *Error {
	total := 0
	for _, name := range slices.Sorted(maps.Keys(env)) {
		field := entry("env", name)
		if name == "" || name[0] >= '0' && name[0] <= '9' || strings.ContainsFunc(name, func(r rune) bool { return !isWord(r) }) {
			return Invalid(field, "is not a POSIX name").Suggest("Use letters, digits and _, and do not start with a digit.")
		}
		pair := name + "=" + env[name]
		if err := validateArg(field, pair); err != nil {
			return err
		}
		total += len(pair) + argOverhead
	}
	return tooLong("env", total, MaxArgsBytes)
}

// ValidateUser checks the form USER or USER:GROUP. An empty user is valid.
func ValidateUser(user string) *Error {
	if user == "" {
		return nil
	}
	if err := tooLong("user", len(user), maxUserBytes); err != nil {
		return err
	}
	parts := strings.Split(user, ":")
	bad := len(parts) > 2
	for _, part := range parts {
		bad = bad || part == "" || part[0] == '-' || strings.ContainsFunc(part, func(r rune) bool { return r <= ' ' })
	}
	if bad {
		return Invalid("user", "is %s", Quote(user)).Suggest(`Write USER or USER:GROUP, by name or number, such as "1000:1000".`)
	}
	return nil
}

func validateArg(field, arg string) *Error {
	if err := tooLong(field, len(arg), MaxArgBytes); err != nil {
		return err.Suggest("Linux takes no longer argument. Pass the data as a file or on stdin.")
	}
	return noNUL(field, arg)
}

func noNUL(field, s string) *Error {
	if strings.ContainsRune(s, 0) {
		return Invalid(field, "contains a NUL byte").Suggest("Remove it. Binary data can go in a file or on stdin.")
	}
	return nil
}

func tooLong(field string, size, limit int) *Error {
	if size > limit {
		return Exceeded(field, float64(limit), "takes %d bytes, above the limit of %d", size, limit)
	}
	return nil
}

// limitIf states a limit in an error that may have other causes too, and returns e.
func (e *Error) limitIf(passed bool, limit float64) *Error {
	if passed {
		e.Details.Limit = limit
	}
	return e
}

// entry names one entry of a map field.
func entry(field, key string) string { return field + "[" + Quote(key) + "]" }

func count(conditions ...bool) int {
	n := 0
	for _, set := range conditions {
		if set {
			n++
		}
	}
	return n
}
