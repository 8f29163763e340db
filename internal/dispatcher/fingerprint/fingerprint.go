// Package fingerprint owns the hashes by which a repeated request is recognized. They are
// stored, so a new field must leave a fingerprint as it is for as long as that field is not set.
package fingerprint

import (
	"crypto/sha256"
	"encoding/base64"

	"github.com/go-json-experiment/json"

	"github.com/sandq/sandq/api"
)

// Of hashes a value that can be written as JSON.
func Of(v any) string {
	sum := sha256.New()
	if err := json.MarshalWrite(sum, v, json.Deterministic(true)); err != nil {
		panic(err) // it came from JSON
	}
	return base64.RawStdEncoding.EncodeToString(sum.Sum(nil)[:18])
}

// Job is equal for requests that differ only in their id, their layout, or in
// spelling out a default that no template can change.
func Job(request *api.JobRequest) string {
	normal := *request
	normal.ID = ""
	normal.Template = omitDefault(normal.Template, api.DefaultTemplate)
	normal.Language = omitDefault(normal.Language, api.DefaultLanguage)
	normal.Priority = omitDefault(normal.Priority, api.PriorityNormal)
	normal.Keep = omitDefault(normal.Keep, api.KeepHead)
	normal.Compare = omitDefault(normal.Compare, api.CompareTrim)
	return Of(&normal)
}

// Batch is the same as Job, for the request that creates a batch.
func Batch(request *api.BatchRequest) string {
	normal := *request
	normal.ID = ""
	normal.Defaults.Template = omitDefault(normal.Defaults.Template, api.DefaultTemplate)
	normal.Defaults.Language = omitDefault(normal.Defaults.Language, api.DefaultLanguage)
	normal.Defaults.Priority = omitDefault(normal.Defaults.Priority, api.PriorityLow)
	return Of(&normal)
}

// Session is equal for requests that differ only in their id or their layout.
func Session(request *api.SessionRequest) string {
	normal := *request
	normal.ID = ""
	return Of(&normal)
}

func omitDefault[T comparable](value, defaultValue T) (zero T) {
	if value == defaultValue {
		return zero
	}
	return value
}
