package dispatcher

import (
	"bytes"
	"context"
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
		Env: r.Env, Cwd: r.Cwd, User: r.User, Keep: r.Keep, MergeStderr: r.MergeStderr, Limits: queue.Limits(r.Limits),
	}
	switch {
	case r.Stdin != "":
		spec.Stdin = textContent(&r.Stdin)
	case len(r.StdinBase64) > 0 || r.StdinBlob != "":
		spec.Stdin = &queue.Content{Data: r.StdinBase64, Blob: r.StdinBlob}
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

func textContent(text *string) *queue.Content {
	if text == nil {
		return nil
	}
	return &queue.Content{Data: []byte(*text)}
}

// pack gives the job its spec, and returns by digest what must become blobs.
func pack(job *queue.NewJob, spec *queue.Spec) map[string][]byte {
	bulk := map[string][]byte{}
	for _, content := range spec.Contents() {
		if len(content.Data) > maxLedgerBytes {
			content.Blob = api.Digest(content.Data)
			bulk[content.Blob], content.Data = content.Data, nil
		}
	}
	job.Spec, job.Blobs = spec.Encode(), spec.Blobs()
	if len(job.Spec) > maxLedgerBytes {
		whole := api.Digest(job.Spec)
		bulk[whole] = job.Spec
		job.Spec, job.Blobs = queue.Spec{Whole: whole}.Encode(), append(job.Blobs, whole)
	}
	return bulk
}

func (s *Service) storeBulk(ctx context.Context, tenant string, bulk map[string][]byte) error {
	for digest, data := range bulk {
		if _, err := s.blobs.Put(ctx, tenant, digest, bytes.NewReader(data)); err != nil {
			return err
		}
	}
	return nil
}
