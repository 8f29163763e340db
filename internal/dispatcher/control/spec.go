package control

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

const (
	// maxLedgerBytes is the most that one input, or one whole spec, may take in Redis.
	maxLedgerBytes = 64 << 10
	// maxLedgerCaseBytes is the most that a job's cases may take there. Many jobs have the same ones.
	maxLedgerCaseBytes = 4 << 10
)

// specOf returns what a worker needs of a valid request.
func specOf(r *api.JobRequest, revision string) *queue.Spec {
	spec := &queue.Spec{
		Revision: revision, Image: r.Image,
		Argv: r.Argv, Shell: textContent(r.Shell), Login: r.Login, Code: textContent(r.Code), Language: r.Language,
		Env: r.Env, Cwd: r.Cwd, User: r.User, Keep: r.Keep, MergeStderr: r.MergeStderr,
		Stdin: stdinContent(r.Stdin, r.StdinBase64, r.StdinBlob), Limits: queue.Limits(r.Limits), BuildLimits: ifSet(r.BuildLimits),
		Session: r.Session, Background: r.Background, Parallel: r.Parallel, Terminal: r.Terminal, Cold: r.Warm != nil && !*r.Warm,
		Outputs: r.Outputs, Files: filesOf(r.Files), BuildFlags: r.BuildFlags, StopOnFailure: r.StopOnFailure, IgnoreCase: r.IgnoreCase,
		Checker: judgeProgramOf(r.Checker), Interactor: judgeProgramOf(r.Interactor), Call: r.Call, Tests: r.Tests,
	}
	spec.Compare, spec.Tolerance = comparisonOf(r)
	for i := range r.Cases {
		stored := caseOf(&r.Cases[i])
		if r.Call != "" && stored.Stdin == nil {
			stored.Stdin = textContent(new("[]"))
		}
		spec.Cases = append(spec.Cases, stored)
	}
	return spec
}

func comparisonOf(r *api.JobRequest) (_ api.Compare, tolerance float64) {
	switch {
	case r.Call != "" || r.Compare == api.CompareJSON:
		return api.CompareJSON, *cmp.Or(r.Tolerance, new(0.0))
	case r.Compare == api.CompareFloat || r.Tolerance != nil:
		return api.CompareFloat, *cmp.Or(r.Tolerance, new(api.DefaultTolerance))
	}
	return r.Compare, 0
}

func caseOf(c *api.Case) queue.Case {
	return queue.Case{
		Name: c.Name, Limits: ifSet(c.Limits), Argv: c.Argv, Env: c.Env, Files: filesOf(c.Files),
		Stdin:    cmp.Or(stdinContent(c.Stdin, c.StdinBase64, c.StdinBlob), dataContent(c.Args, c.ArgsBlob)),
		Expected: cmp.Or(textContent(c.Expected), dataContent(c.Returns, cmp.Or(c.ExpectedBlob, c.ReturnsBlob))),
	}
}

func judgeProgramOf(p *api.JudgeProgram) *queue.JudgeProgram {
	if p == nil {
		return nil
	}
	return &queue.JudgeProgram{
		Code: *textContent(p.Code), Language: p.Language, Files: filesOf(p.Files), Protocol: p.Protocol,
		Argv: p.Argv, BuildFlags: p.BuildFlags, MaxScore: p.MaxScore, Limits: ifSet(p.Limits),
	}
}

func filesOf(byPath map[string]api.File) (files []queue.File) {
	for _, path := range slices.Sorted(maps.Keys(byPath)) {
		file := byPath[path]
		content := queue.Content{Data: file.Base64, Blob: file.Blob}
		if file.Text != nil {
			content.Data = []byte(*file.Text)
		}
		mode, _ := file.Permissions()
		files = append(files, queue.File{Path: path, Mode: mode, Content: content})
	}
	return files
}

func ifSet(limits api.Limits) *queue.Limits {
	if limits == (api.Limits{}) {
		return nil
	}
	return new(queue.Limits(limits))
}

func stdinContent(text string, data []byte, blob string) *queue.Content {
	if text != "" {
		return textContent(&text)
	}
	return dataContent(data, blob)
}

func dataContent(data []byte, blob string) *queue.Content {
	if len(data) == 0 && blob == "" {
		return nil
	}
	return &queue.Content{Data: data, Blob: blob}
}

func textContent(text *string) *queue.Content {
	if text == nil {
		return nil
	}
	return &queue.Content{Data: []byte(*text)}
}

// largeInputs has, by digest, what is too large for Redis and must become blobs.
type largeInputs map[string][]byte

// pack encodes the spec into the job. It returns the inputs that are too large for that, and names them as blobs instead.
func pack(job *queue.NewJob, spec *queue.Spec) largeInputs {
	large := largeInputs{}
	for _, content := range spec.Contents() {
		if len(content.Data) > maxLedgerBytes {
			content.Blob = api.Digest(content.Data)
			large[content.Blob], content.Data = content.Data, nil
		}
	}
	job.Blobs = spec.Blobs()
	if len(spec.Cases) > 0 {
		cases := spec.CutCaseSet()
		if encoded := cases.Encode(); len(encoded) > maxLedgerCaseBytes {
			spec.CaseSet = api.Digest(encoded)
			large[spec.CaseSet], job.Blobs = encoded, append(job.Blobs, spec.CaseSet)
		} else {
			spec.AddCaseSet(cases)
		}
	}
	job.Spec = spec.Encode()
	if len(job.Spec) > maxLedgerBytes {
		whole := api.Digest(job.Spec)
		large[whole] = job.Spec
		job.Spec, job.Blobs = queue.Spec{Whole: whole}.Encode(), append(job.Blobs, whole)
	}
	return large
}

// explainMissingBlob words the ledger's refusal of a job whose blob is gone. If the request does not
// name it, it was made from the request's own content, and has gone while the request was slow.
func explainMissingBlob(request *api.JobRequest, digest string) *api.Error {
	if !slices.Contains(specOf(request, "").Blobs(), digest) && request.Snapshot == "" {
		return inputsExpired()
	}
	return blobNotFound(digest).At(blobField(request, digest))
}

func inputsExpired() *api.Error {
	return api.NewError(api.CodeUnavailable, "the job's inputs were deleted before it could be accepted").RetryAfter(time.Second)
}

// blobField returns the field of a request that names a blob.
func blobField(request *api.JobRequest, digest string) string {
	if field := fileBlobField(request.Files, digest); field != "" {
		return field
	}
	for name, program := range request.JudgePrograms() {
		if field := fileBlobField(program.Files, digest); field != "" {
			return name + "." + field
		}
	}
	for i, c := range request.Cases {
		fields := map[string]string{c.StdinBlob: "stdin_blob", c.ExpectedBlob: "expected_blob", c.ArgsBlob: "args_blob", c.ReturnsBlob: "returns_blob"}
		if field := cmp.Or(fields[digest], fileBlobField(c.Files, digest)); field != "" {
			return api.CaseField(i) + field
		}
	}
	return "stdin_blob"
}

func fileBlobField(files map[string]api.File, digest string) string {
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if files[name].Blob == digest {
			return api.FileField(name) + ".blob"
		}
	}
	return ""
}
