package blobs

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"
)

// deletesAtOnce bounds the objects that are being deleted together.
const deletesAtOnce = 16

// EmptyTrash deletes the objects that nothing needs, and gives their room back to their tenants.
func (o *Objects) EmptyTrash(ctx context.Context) error {
	for {
		names, err := o.records.LeaseTrash(ctx)
		if err != nil || len(names) == 0 {
			return err
		}
		deleted, err := o.deleteAll(ctx, names)
		if err := errors.Join(err, o.records.Forget(ctx, deleted)); err != nil {
			return err
		}
	}
}

// deleteAll returns the objects that are gone, and the first failure.
func (o *Objects) deleteAll(ctx context.Context, names []string) (deleted []string, err error) {
	gone := make([]bool, len(names))
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var deletes errgroup.Group
	deletes.SetLimit(deletesAtOnce)
	for i, name := range names {
		deletes.Go(func() error {
			backend, err := o.backends.of(ctx, name)
			if err == nil {
				err = backend.Delete(ctx, name)
			}
			gone[i] = err == nil
			return err
		})
	}
	err = deletes.Wait()
	for i, name := range names {
		if gone[i] {
			deleted = append(deleted, name)
		}
	}
	return deleted, err
}

// DeleteStrays deletes bytes that the ledger does not know: a write can arrive
// after its object was deleted, and a crash of JetStream can undo a deletion.
func (o *Objects) DeleteStrays(ctx context.Context) error {
	inUse, err := o.backends.inUse(ctx)
	for _, backend := range inUse {
		err = errors.Join(err, o.deleteStraysOf(ctx, backend))
	}
	return err
}

func (o *Objects) deleteStraysOf(ctx context.Context, backend Backend) error {
	names, err := backend.List(ctx)
	for some := range slices.Chunk(names, 500) {
		strays, err := o.records.Unknown(ctx, some)
		for i := 0; i < len(strays) && err == nil; i++ {
			err = backend.Delete(ctx, strays[i])
		}
		if err != nil {
			return err
		}
	}
	return err
}
