//go:build linux

package imagecache

import (
	"context"

	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/runner"
)

// None takes the place of a Cache for the process back end, whose jobs need no image.
type None struct{}

// Hold returns an empty image.
func (None) Hold(context.Context, string, image.Pinned, func()) (_ *runner.Image, release func(), _ error) {
	return new(runner.Image), func() {}, nil
}

// HoldWarm returns an empty image.
func (None) HoldWarm(image.Pinned) (_ *runner.Image, release func()) {
	return new(runner.Image), func() {}
}

// NoteKind does nothing.
func (None) NoteKind(image.Pinned, string) {}

// Loaded never gets a value.
func (None) Loaded() <-chan struct{} { return nil }

// Evict returns at once.
func (None) Evict(context.Context) {}
