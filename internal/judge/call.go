//go:build linux

package judge

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"path"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

var (
	//go:embed harness/call.py
	pythonCall string
	//go:embed harness/call.js
	javaScriptCall string
)

// returnedFile gets the line "value" and then a call's value, or the line "not JSON" and then the reason.
// The program can write there too, but to pass it must still find the right value.
const returnedFile = "sandq-returned"

// callHarness returns the program that calls the job's function. It contains the job's code.
func (p Plan) callHarness() ([]byte, error) {
	code, err := p.Inputs.Read(p.Spec.Code)
	if err != nil {
		return nil, err
	}
	harness := pythonCall
	if p.Spec.Language == "javascript" {
		harness = javaScriptCall
	}
	// A string of JSON is a string of both languages.
	arguments, err := json.Marshal([]string{string(code), p.Spec.Call, p.scratchPath(returnedFile)})
	return fmt.Appendf(nil, "%s\n\nmain(%s)\n", harness, bytes.Trim(arguments, "[]")), err
}

// checkArguments finds a fault of arguments that came as a blob, which no dispatcher has read.
func checkArguments(inputs Inputs, args *queue.Content) (ruling, error) {
	if args.Blob == "" {
		return accepted, nil
	}
	data, err := inputs.Read(args)
	if value := jsontext.Value(data); err == nil && (!value.IsValid() || value.Kind() != '[') {
		return rule(api.VerdictCheckerError, "the case's args_blob is not a JSON list"), nil
	}
	return accepted, err
}

// readReturned returns the value of a call whose program has exited with 0, or else the ruling on that.
func readReturned(ctx context.Context, p program, maxBytes int64) (value []byte, _ ruling, _ error) {
	content, err := p.readScratch(ctx, returnedFile, maxBytes)
	refusal, refused := errors.AsType[*api.Error](err)
	if err != nil && !refused {
		return nil, ruling{}, err
	}
	kind, rest, _ := bytes.Cut(content, []byte("\n"))
	switch {
	case refused && refusal.Code == api.CodeFileTooLarge:
		return nil, rule(api.VerdictOutputLimit, "the value takes more than %d bytes as JSON", maxBytes), nil
	case string(kind) == "not JSON":
		return nil, rule(api.VerdictWrongAnswer, "the value cannot be written as JSON: %s", rest), nil
	case string(kind) != "value":
		return nil, rule(api.VerdictRuntimeError, "the program exited before %s had returned", p.plan.Spec.Call), nil
	case !jsontext.Value(rest).IsValid():
		return nil, rule(api.VerdictWrongAnswer, "the value is not valid JSON, as when two of its keys are the same text"), nil
	}
	return rest, accepted, nil
}

// scratchPath returns where a harness leaves a file for the worker. A relative path is from the job's cwd.
func (p Plan) scratchPath(name string) string {
	if p.Template.Runtime == api.RuntimeProcess { // its /tmp is the machine's
		return "." + name
	}
	return "/tmp/" + name
}

// scratchName is scratchPath as the file calls take it.
func (p Plan) scratchName(name string) string {
	name = p.scratchPath(name)
	if path.IsAbs(name) {
		return name
	}
	return path.Join(p.Spec.Cwd, name)
}

// readScratch returns an *api.Error if the file is missing or too large.
func (p program) readScratch(ctx context.Context, name string, maxBytes int64) ([]byte, error) {
	return readFile(ctx, p.cell.Files(), p.plan.scratchName(name), maxBytes)
}
