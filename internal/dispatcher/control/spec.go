package control

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
)

// maxLedgerBytes is the most that one input, or one whole spec, may take in Redis.
const maxLedgerBytes = 64 << 10

// specOf returns what a worker needs of a valid request.
func specOf(r *api.JobRequest, revision string) *queue.Spec {
	spec := &queue.Spec{
		Revision: revision, Image: r.Image,
		Argv: r.Argv, Shell: textContent(r.Shell), Login: r.Login, Code: textContent(r.Code), Language: r.Language,
		Env: r.Env, Cwd: r.Cwd, User: r.User, Keep: r.Keep, MergeStderr: r.MergeStderr,
		Stdin: stdinContent(r.Stdin, r.StdinBase64, r.StdinBlob), Limits: queue.Limits(r.Limits), BuildLimits: ifSet(r.BuildLimits),
		Session: r.Session, Background: r.Background, Terminal: r.Terminal, Cold: r.Warm != nil && !*r.Warm,
		Outputs: r.Outputs, Compare: r.Compare, StopOnFailure: r.StopOnFailure,
	}
	if r.Compare == api.CompareFloat || r.Tolerance != nil {
		spec.Compare, spec.Tolerance = api.CompareFloat, *cmp.Or(r.Tolerance, new(api.DefaultTolerance))
	}
	for _, c := range r.Cases {
		stored := queue.Case{Name: c.Name, Stdin: stdinContent(c.Stdin, c.StdinBase64, c.StdinBlob), Expected: textContent(c.Expected), Limits: ifSet(c.Limits)}
		if c.ExpectedBlob != "" {
			stored.Expected = &queue.Content{Blob: c.ExpectedBlob}
		}
		spec.Cases = append(spec.Cases, stored)
	}
	for _, path := range slices.Sorted(maps.Keys(r.Files)) {
		file := r.Files[path]
		content := queue.Content{Data: file.Base64, Blob: file.Blob}
		if file.Text != nil {
			content.Data = []byte(*file.Text)
		}
		mode, _ := file.Permissions()
		spec.Files = append(spec.Files, queue.File{Path: path, Mode: mode, Content: content})
	}
	return spec
}

func ifSet(limits api.Limits) *queue.Limits {
	if limits == (api.Limits{}) {
		return nil
	}
	return new(queue.Limits(limits))
}

func stdinContent(text string, data []byte, blob string) *queue.Content {
	switch {
	case text != "":
		return textContent(&text)
	case len(data) > 0 || blob != "":
		return &queue.Content{Data: data, Blob: blob}
	}
	return nil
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
	job.Spec, job.Blobs = spec.Encode(), spec.Blobs()
	if len(job.Spec) > maxLedgerBytes {
		whole := api.Digest(job.Spec)
		large[whole] = job.Spec
		job.Spec, job.Blobs = queue.Spec{Whole: whole}.Encode(), append(job.Blobs, whole)
	}
	return large
}

// blobField returns the field of a request that names a blob.
func blobField(request *api.JobRequest, digest string) string {
	for _, name := range slices.Sorted(maps.Keys(request.Files)) {
		if request.Files[name].Blob == digest {
			return api.FileField(name) + ".blob"
		}
	}
	for i, c := range request.Cases {
		switch digest {
		case c.StdinBlob:
			return api.CaseField(i) + "stdin_blob"
		case c.ExpectedBlob:
			return api.CaseField(i) + "expected_blob"
		}
	}
	return "stdin_blob"
}
