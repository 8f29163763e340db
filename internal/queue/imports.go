package queue

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
	"github.com/sandq/sandq/internal/queue/keys"
	"github.com/sandq/sandq/internal/queue/script"
)

var importPutScript = loadScript("import_put")

// MaxImports bounds the names of imported images, since a script goes through them all.
const MaxImports = 1000

// ErrImportsFull means that there are MaxImports names already.
var ErrImportsFull = errors.New("there are too many imported images")

// storedImport is read by Lua too, which cannot decode msgpack's form of a time.
type storedImport struct {
	V         int      `json:"v"`
	Archive   string   `json:"archive"`
	Size      int64    `json:"size"`
	Platforms []string `json:"platforms"`
	Imported  int64    `json:"imported"`
}

// Imports records the names of imported images.
type Imports struct{ client connection }

// Put gives a name to a blob of ImageTenant, which is kept for as long as it has one.
func (i *Imports) Put(ctx context.Context, img api.Image) error {
	stored := codec.MustMarshal(storedImport{FormatVersion, img.Archive, img.Size, img.Platforms, img.ImportedAt.UnixMicro()})
	reply, err := run(ctx, i.client, importPutScript, script.Args{
		"name":        img.Name,
		"record":      stored,
		"tenant":      ImageTenant,
		"digest":      img.Archive,
		"max_imports": MaxImports,
	}).Slice()
	if err != nil {
		return err
	}
	if text(reply, 0) == "full" {
		return ErrImportsFull
	}
	return refusal(reply)
}

// CheckRoom returns ErrImportsFull if Put would now.
func (i *Imports) CheckRoom(ctx context.Context, name string) error {
	count, err := redisOf(i.client).HLen(ctx, keys.Imports).Result()
	if err != nil || count < MaxImports {
		return classify(err)
	}
	if _, err = i.Get(ctx, name); errors.Is(err, ErrNotFound) {
		return ErrImportsFull
	}
	return err
}

// Get returns an imported image by its whole name.
func (i *Imports) Get(ctx context.Context, name string) (api.Image, error) {
	data, err := redisOf(i.client).HGet(ctx, keys.Imports, name).Result()
	if err != nil {
		return api.Image{}, notFound(classify(err))
	}
	return decodeImport(name, data)
}

// List returns all imported images, by name.
func (i *Imports) List(ctx context.Context) ([]api.Image, error) {
	all, err := redisOf(i.client).HGetAll(ctx, keys.Imports).Result()
	images := make([]api.Image, 0, len(all))
	for name, data := range all {
		img, err := decodeImport(name, data)
		if err != nil {
			return nil, err
		}
		images = append(images, img)
	}
	slices.SortFunc(images, func(a, b api.Image) int { return strings.Compare(a.Name, b.Name) })
	return images, classify(err)
}

// Remove takes away a name. Its blob stays while anything may start from it.
func (i *Imports) Remove(ctx context.Context, name string) error {
	return classify(redisOf(i.client).HDel(ctx, keys.Imports, name).Err())
}

func decodeImport(name, data string) (api.Image, error) {
	var stored storedImport
	if err := codec.Unmarshal([]byte(data), &stored); err != nil {
		return api.Image{}, err
	}
	img := api.Image{Name: name, Archive: stored.Archive, Size: stored.Size, Platforms: stored.Platforms, ImportedAt: time.UnixMicro(stored.Imported).UTC()}
	return img, codec.CheckVersion("the imported image "+name, stored.V, FormatVersion)
}
