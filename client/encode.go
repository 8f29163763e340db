package client

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/sandq/sandq/api"
)

// encodeJob returns the body of a submit.
func encodeJob(job api.JobRequest) ([]byte, error) {
	body, refusal := marshalJob(job)
	if refusal != nil {
		return nil, refusal
	}
	if len(body) > api.MaxRequestBytes {
		return nil, tooLarge(len(body), api.MaxRequestBytes)
	}
	return body, nil
}

// marshalJob returns a job as JSON. That would silently replace bytes that are not
// UTF-8, so stdin and files that have some go as base64, and other such text is
// refused. The caller's maps are left as they are.
func marshalJob(job api.JobRequest) ([]byte, *api.Error) {
	if !utf8.ValidString(job.Stdin) && len(job.StdinBase64) == 0 {
		job.Stdin, job.StdinBase64 = "", []byte(job.Stdin)
	}
	job.Files = withBinaryFiles(job.Files)
	for _, program := range []**api.JudgeProgram{&job.Checker, &job.Interactor} {
		if *program != nil {
			*program = new(**program)
			(*program).Files = withBinaryFiles((*program).Files)
		}
	}
	job.Cases = slices.Clone(job.Cases)
	for i, one := range job.Cases {
		job.Cases[i].Files = withBinaryFiles(one.Files)
		if !utf8.ValidString(one.Stdin) && len(one.StdinBase64) == 0 {
			job.Cases[i].Stdin, job.Cases[i].StdinBase64 = "", []byte(one.Stdin)
		}
	}
	for i, one := range job.Cases {
		for field, value := range map[string]json.RawMessage{"args": one.Args, "returns": one.Returns} {
			if value != nil && !json.Valid(value) {
				return nil, api.Invalid(api.CaseField(i)+field, "is not JSON").Suggest("Give what json.Marshal returns for the value.")
			}
		}
	}
	if err := checkText(job); err != nil {
		return nil, err
	}
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(job); err != nil {
		return nil, notJSON("job", err)
	}
	return body.Bytes(), nil
}

// withBinaryFiles returns a copy in which text that is not UTF-8 goes as base64.
func withBinaryFiles(files map[string]api.File) map[string]api.File {
	files = maps.Clone(files)
	for name, file := range files {
		if file.Text != nil && file.Base64 == nil && !utf8.ValidString(*file.Text) {
			file.Text, file.Base64 = nil, []byte(*file.Text)
			files[name] = file
		}
	}
	return files
}

func notJSON(what string, err error) *api.Error {
	return api.NewError(api.CodeInvalidRequest, "the %s cannot be written as JSON: %v", what, err).Suggest("Use finite numbers.")
}

// tooLarge is the client's to say, as the dispatcher may hang up on such a body,
// which would look like an outage.
func tooLarge(size, limit int) *api.Error {
	return api.NewError(api.CodeRequestTooLarge, "the job takes %d bytes, above the limit of %d", size, limit).Limit(float64(limit))
}

func checkText(job api.JobRequest) *api.Error {
	optional := func(s *string) []string {
		if s == nil {
			return nil
		}
		return []string{*s}
	}
	pairs := func(m map[string]string) []string {
		return slices.AppendSeq(slices.Collect(maps.Keys(m)), maps.Values(m))
	}
	var cases []string
	for _, one := range job.Cases {
		cases = append(append(cases, one.Name), optional(one.Expected)...)
		cases = append(append(cases, one.Argv...), pairs(one.Env)...)
		cases = slices.AppendSeq(cases, maps.Keys(one.Files))
	}
	judges := map[string][]string{}
	for field, program := range job.JudgePrograms() {
		judges[field] = slices.Concat(optional(program.Code), program.Argv, program.BuildFlags, slices.Collect(maps.Keys(program.Files)))
	}
	args := []string{job.Command}
	for _, value := range job.Args {
		args = append(args, fmt.Sprint(value))
	}
	for _, field := range []struct {
		name  string
		texts []string
	}{
		{"argv", job.Argv}, {"shell", optional(job.Shell)}, {"code", optional(job.Code)},
		{"env", pairs(job.Env)}, {"labels", pairs(job.Labels)}, {"files", slices.Collect(maps.Keys(job.Files))},
		{"name", []string{job.Name}}, {"cwd", []string{job.Cwd}}, {"user", []string{job.User}},
		{"outputs", job.Outputs}, {"cases", cases}, {"args", args}, {"build_flags", job.BuildFlags},
		{"checker", judges["checker"]}, {"interactor", judges["interactor"]},
	} {
		for _, text := range field.texts {
			if !utf8.ValidString(text) {
				return api.Invalid(field.name, "holds %s, which is not UTF-8", api.Quote(text)).
					Suggest("Convert it to UTF-8. Binary data can go in a file or on stdin.")
			}
		}
	}
	return nil
}
