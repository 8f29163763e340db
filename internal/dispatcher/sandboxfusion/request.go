// Package sandboxfusion answers SandboxFusion's run_code with a job. It owns that
// protocol's routes, its words and its timing.
package sandboxfusion

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/template"
)

const defaultTimeoutS = 10

// RunCodeRequest asks for one program to be run.
type RunCodeRequest struct {
	Code           *string            `json:"code" nullable:"false"`
	Language       string             `json:"language,omitempty" doc:"python (the default), bash, nodejs, cpp, go, java, or any that the template has."`
	CompileTimeout *float64           `json:"compile_timeout,omitempty" doc:"Seconds. Default: 10."`
	RunTimeout     *float64           `json:"run_timeout,omitempty" doc:"Seconds. Default: 10."`
	MemoryLimitMB  int64              `json:"memory_limit_MB,omitempty" doc:"For the run. With -1, the template's default."`
	Stdin          *string            `json:"stdin,omitempty" nullable:"true"`
	Files          map[string]*string `json:"files,omitempty" doc:"Content in base64, by path. A null is skipped."`
	FetchFiles     []string           `json:"fetch_files,omitempty" doc:"Paths of files to return."`
}

// UnmarshalJSONFrom ignores unknown fields, as SandboxFusion does.
func (r *RunCodeRequest) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	type plain RunCodeRequest
	return json.UnmarshalDecode(dec, (*plain)(r), json.RejectUnknownMembers(false))
}

// language returns the name that t has for the request's language.
func (r *RunCodeRequest) language(t *template.Template) (name string, offered bool) {
	name = cmp.Or(r.Language, api.DefaultLanguage)
	_, offered = t.Languages[name]
	if !offered && name == "nodejs" {
		name = "javascript"
		_, offered = t.Languages[name]
	}
	return name, offered
}

// Template chooses for a caller who names none: the default one if it has the language.
func (r *RunCodeRequest) Template(all map[string]template.Template) string {
	if _, offered := r.language(new(all[api.DefaultTemplate])); !offered {
		return template.Polyglot
	}
	return api.DefaultTemplate
}

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`, `{`, `\{`, `}`, `\}`)

func (r *RunCodeRequest) job(t *template.Template) (*api.JobRequest, *api.Error) {
	if r.Code == nil {
		return nil, api.Invalid("code", "is missing").Suggest("Send the program's source as code.")
	}
	job := &api.JobRequest{ID: api.NewID(), Name: "run_code", Template: t.Name, Code: r.Code, Stdin: *cmp.Or(r.Stdin, new(""))}
	job.Language, _ = r.language(t)
	job.Limits.MemoryMB = max(r.MemoryLimitMB, 0)
	// The protocol has no limit on output, and so no way to ask for more.
	job.Limits.OutputBytes = t.MaxLimits.OutputBytes
	var refusal *api.Error
	job.Limits.TimeoutS, refusal = timeout("run_timeout", r.RunTimeout, t)
	if refusal != nil {
		return nil, refusal
	}
	if len(t.Languages[job.Language].Build) > 0 {
		job.BuildLimits.OutputBytes = t.MaxLimits.OutputBytes
		job.BuildLimits.TimeoutS, refusal = timeout("compile_timeout", r.CompileTimeout, t)
		if refusal != nil {
			return nil, refusal
		}
	}
	job.Files = map[string]api.File{}
	for _, path := range slices.Sorted(maps.Keys(r.Files)) {
		if encoded := r.Files[path]; encoded != nil {
			content, err := base64.StdEncoding.DecodeString(*encoded)
			if err != nil {
				return nil, api.Invalid(api.FileField(path), "is not base64: %v", err).Suggest("Encode each file's content in standard base64.")
			}
			job.Files[path] = api.File{Base64: content}
		}
	}
	for i, path := range r.FetchFiles {
		if refusal := api.ValidatePath(fmt.Sprintf("fetch_files[%d]", i), path); refusal != nil {
			return nil, refusal
		}
		job.Outputs = append(job.Outputs, globEscaper.Replace(path))
	}
	return job, nil
}

func timeout(field string, seconds *float64, t *template.Template) (float64, *api.Error) {
	if seconds == nil {
		return min(defaultTimeoutS, cmp.Or(t.MaxLimits.TimeoutS, defaultTimeoutS)), nil
	}
	if *seconds <= 0 {
		return 0, api.Invalid(field, "is %v", *seconds).Suggest("Give a number of seconds above 0, or leave it out.")
	}
	return *seconds, nil
}

var theirFields = map[string]string{
	"limits.timeout_s": "run_timeout", "build_limits.timeout_s": "compile_timeout", "limits.memory_mb": "memory_limit_MB", "outputs": "fetch_files",
}

// inTheirWords renames the field at fault to the one that the caller sent.
func inTheirWords(refusal *api.Error) *api.Error {
	if theirs := theirFields[refusal.Details.Field]; theirs != "" {
		refusal.Message = strings.Replace(refusal.Message, refusal.Details.Field, theirs, 1)
		return refusal.At(theirs)
	}
	return refusal
}
