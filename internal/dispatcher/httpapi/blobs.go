package httpapi

import (
	"context"
	"net/http"
	"strconv"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/control"
	"github.com/sandq/sandq/internal/dispatcher/router"
)

type blobHandlers struct{ blobs *control.Blobs }

func (h blobHandlers) routes() []router.Route {
	return []router.Route{
		{
			Method: http.MethodPut, Path: "/v1/blobs/{digest}", Op: control.PutBlob, Summary: "Upload a blob",
			Params: []router.Param{digestParam}, Body: rawBytes, Reply: api.Blob{}, Handle: h.put,
		},
		{
			Method: http.MethodGet, Path: "/v1/blobs/{digest}", Op: control.GetBlob, Summary: "Download a blob, or check for it with HEAD. Either renews its retention",
			Params: []router.Param{digestParam}, Reply: rawBytes, Handle: h.get,
		},
		{
			Method: http.MethodDelete, Path: "/v1/blobs/{digest}", Op: control.DeleteBlob, Summary: "Delete a blob that no job needs",
			Params: []router.Param{digestParam}, Reply: api.Blob{}, EndsWork: true, Handle: replyByPath("digest", h.blobs.Delete),
		},
	}
}

func (h blobHandlers) put(ctx context.Context, r *router.Request) error {
	return r.Reply(h.blobs.Put(ctx, r.Caller, r.PathValue("digest"), uploadOf(r)))
}

func (h blobHandlers) get(ctx context.Context, r *router.Request) error {
	if r.HTTP.Method == http.MethodHead {
		blob, err := h.blobs.Check(ctx, r.Caller, r.PathValue("digest"))
		if err == nil {
			describeBlob(r.Writer.Header(), blob.Size)
		}
		return err
	}
	download, err := h.blobs.Open(ctx, r.Caller, r.PathValue("digest"))
	if err != nil {
		return err
	}
	describeBlob(r.Writer.Header(), download.Size)
	if err := download.Send(ctx, r.Stream()); err != nil {
		panic(http.ErrAbortHandler) // the status is sent, so only a broken connection can say it
	}
	return nil
}

func describeBlob(header http.Header, size int64) {
	header.Set("Content-Type", string(rawBytes))
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Content-Length", strconv.FormatInt(size, 10))
}
