package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
)

// Bounds on a job's cases.
const (
	MaxCases         = 1000
	MaxExpectedBytes = 64 << 20
	// MaxCasesOutput is how much output all the cases of a job keep together.
	MaxCasesOutput = 16 << 20
	// PassedOutputBytes is how much of each stream a case keeps once its answer has been
	// accepted, unless the job or the case sets limits.output_bytes.
	PassedOutputBytes = 1 << 10
	// DefaultTolerance is that of CompareFloat.
	DefaultTolerance = 1e-6
)

// Case is one run of a job's program.
type Case struct {
	Name         string  `json:"name,omitempty" doc:"Free text, echoed in the case's result."`
	Stdin        string  `json:"stdin,omitempty" doc:"Standard input as text."`
	StdinBase64  []byte  `json:"stdin_base64,omitempty" doc:"Standard input as bytes."`
	StdinBlob    string  `json:"stdin_blob,omitempty" doc:"Standard input as the digest of an uploaded blob."`
	Expected     *string `json:"expected,omitzero" doc:"The stdout that passes. Without it, exit code 0 passes. Null is refused, unless expected_blob has the answer."`
	ExpectedBlob string  `json:"expected_blob,omitempty" doc:"The stdout that passes, as the digest of an uploaded blob."`
	Limits       Limits  `json:"limits,omitzero" doc:"Each absent limit takes the job's."`

	Argv  []string          `json:"argv,omitempty" doc:"Arguments to add to the job's command."`
	Env   map[string]string `json:"env,omitempty" doc:"Variables to add to the job's."`
	Files map[string]File   `json:"files,omitempty" doc:"Files to add to the job's, which only this case sees."`

	Args        json.RawMessage `json:"args,omitzero" doc:"With call: the list of arguments. Default: none."`
	ArgsBlob    string          `json:"args_blob,omitempty" doc:"That list, as the digest of an uploaded blob of JSON."`
	Returns     json.RawMessage `json:"returns,omitzero" doc:"With call: the value that passes, which may be null. Only a job with a checker may leave it out."`
	ReturnsBlob string          `json:"returns_blob,omitempty" doc:"That value, as the digest of an uploaded blob of JSON."`
}

// Compare is a way to match a case's stdout with what it expects.
type Compare string

// The ways to compare.
const (
	// CompareTrim ignores white space at the end of each line, and of the whole.
	CompareTrim  Compare = "trim"
	CompareExact Compare = "exact"
	// CompareTokens matches word by word, whatever white space is between them.
	CompareTokens Compare = "tokens"
	// CompareFloat is CompareTokens, with numbers that match within a tolerance.
	CompareFloat Compare = "float"
	// CompareJSON matches JSON values, however they are spelled.
	CompareJSON Compare = "json"
)

// CaseField is what errors put before the name of a case's field.
func CaseField(index int) string { return fmt.Sprintf("cases[%d].", index) }

func (r *JobRequest) validateCases() *Error {
	switch {
	case r.Cases == nil:
		return r.refuseCaseOptions()
	case len(r.Cases) == 0:
		return Invalid("cases", "is empty, so the job would pass without a run").Suggest("Add a case, or leave cases out.")
	case len(r.Cases) > MaxCases:
		return Exceeded("cases", MaxCases, "has %d entries, above the limit of %d", len(r.Cases), MaxCases).Suggest("Split them over several jobs.")
	case r.hasStdin():
		return Invalid("stdin", "is set, but each case has its own").Suggest("Move it into the cases.")
	}
	if err := r.validateComparison(); err != nil {
		return err
	}
	for i := range r.Cases {
		if err := r.Cases[i].validate(r); err != nil {
			return err.Under(CaseField(i))
		}
	}
	return nil
}

func (r *JobRequest) hasStdin() bool {
	return r.Stdin != "" || len(r.StdinBase64) > 0 || r.StdinBlob != ""
}

// refuseCaseOptions is for a job without cases.
func (r *JobRequest) refuseCaseOptions() *Error {
	field := firstSet(
		option{"compare", r.Compare != ""}, option{"tolerance", r.Tolerance != nil}, option{"ignore_case", r.IgnoreCase},
		option{"stop_on_failure", r.StopOnFailure}, option{"checker", r.Checker != nil}, option{"interactor", r.Interactor != nil},
		option{"call", r.Call != ""})
	if field == "" {
		return nil
	}
	return Invalid("cases", "is missing, but %s is set", field).Suggest("Add cases, or remove %s.", field)
}

func (r *JobRequest) validateComparison() *Error {
	switch {
	case !slices.Contains([]Compare{"", CompareTrim, CompareExact, CompareTokens, CompareFloat, CompareJSON}, r.Compare):
		return Invalid("compare", "is %s", Quote(string(r.Compare))).Suggest("Use trim, exact, tokens, float or json.")
	case r.Tolerance == nil:
		return nil
	case r.Compare == CompareTrim || r.Compare == CompareExact:
		return Invalid("tolerance", "is set, but compare is %s", r.Compare).Suggest("Remove one of the two.")
	case *r.Tolerance < 0 || math.IsNaN(*r.Tolerance) || math.IsInf(*r.Tolerance, 0):
		return Invalid("tolerance", "is %s", number(*r.Tolerance)).Suggest("Give 0 or more, such as 1e-6.")
	}
	return nil
}

func (c *Case) validate(job *JobRequest) *Error {
	validateData := c.validateStreams
	if job.Call != "" {
		validateData = c.validateCall
	}
	if err := validateData(job); err != nil {
		return err
	}
	if err := tooLong("name", len(c.Name), MaxNameBytes); err != nil {
		return err
	}
	if err := c.validateAdditions(job); err != nil {
		return err
	}
	return c.Limits.Validate()
}

func (c *Case) validateStreams(job *JobRequest) *Error {
	if field := firstSet(option{"args", c.Args != nil}, option{"args_blob", c.ArgsBlob != ""},
		option{"returns", c.Returns != nil}, option{"returns_blob", c.ReturnsBlob != ""}); field != "" {
		return Invalid(field, "is set, but the job has no call").Suggest("Name the function in call, or use stdin and expected.")
	}
	if err := validateStdin(c.Stdin, c.StdinBase64, c.StdinBlob); err != nil {
		return err
	}
	if job.Compare == CompareJSON && c.Expected != nil {
		if err := checkJSONValues(*c.Expected); err != nil {
			return Invalid("expected", "is not JSON, but compare is json: %v", err).Suggest("Correct it, or use another compare.")
		}
	}
	return validateBlobForm("expected", c.Expected != nil, c.ExpectedBlob)
}

func (c *Case) validateCall(job *JobRequest) *Error {
	field := firstSet(option{"stdin", c.Stdin != "" || len(c.StdinBase64) > 0 || c.StdinBlob != ""},
		option{"expected", c.Expected != nil || c.ExpectedBlob != ""})
	switch {
	case field != "":
		return Invalid(field, "is set, but the job has a call").Suggest("Give the arguments in args, and the answer in returns.")
	case c.Args != nil && (!json.Valid(c.Args) || !bytes.HasPrefix(bytes.TrimSpace(c.Args), []byte("["))):
		return Invalid("args", "is not a JSON list").Suggest("Write one item for each argument, such as [[1, 2], 3], and not as a string.")
	case c.Returns == nil && c.ReturnsBlob == "" && job.Checker == nil:
		return Invalid("returns", "is missing, so any value would pass").Suggest("Give the value that passes, which may be null, or add a checker.")
	case c.Returns != nil && !json.Valid(c.Returns):
		return Invalid("returns", "is not JSON").Suggest("Write the value as JSON, such as [0, 1].")
	}
	if err := validateBlobForm("args", c.Args != nil, c.ArgsBlob); err != nil {
		return err
	}
	return validateBlobForm("returns", c.Returns != nil, c.ReturnsBlob)
}

// validateBlobForm checks the digest in the field NAME_blob, which must not be given beside NAME.
func validateBlobForm(name string, inline bool, blob string) *Error {
	if blob == "" {
		return nil
	}
	if inline {
		return Invalid(name, "is given twice").Suggest("Keep one of %s and %[1]s_blob.", name)
	}
	return ValidateDigest(name+"_blob", blob)
}

// checkJSONValues accepts one JSON value or more.
func checkJSONValues(text string) error {
	decoder := json.NewDecoder(strings.NewReader(text))
	for values := 0; ; values++ {
		err := decoder.Decode(new(json.RawMessage))
		switch {
		case errors.Is(err, io.EOF) && values == 0:
			return errors.New("it is empty")
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
	}
}

// validateAdditions checks the case's arguments, variables and files together with the job's.
func (c *Case) validateAdditions(job *JobRequest) *Error {
	if len(c.Argv) > 0 {
		if err := validateArgs("argv", slices.Concat(job.Argv, c.Argv)); err != nil {
			return err
		}
	}
	if len(c.Env) > 0 {
		if err := ValidateEnv(merged(job.Env, c.Env)); err != nil {
			return err
		}
	}
	if err := validateFiles(c.Files); err != nil {
		return err
	}
	return refuseFilesInside(c.Files, job.Files)
}

func merged(base, over map[string]string) map[string]string {
	all := maps.Clone(over)
	for name, value := range base {
		if _, replaced := all[name]; !replaced {
			all[name] = value
		}
	}
	return all
}

// option is a field of a request, and whether the request sets it.
type option struct {
	name string
	set  bool
}

func firstSet(options ...option) string {
	for _, o := range options {
		if o.set {
			return o.name
		}
	}
	return ""
}
