package queue

import (
	"context"
	"time"
)

var postponeScript = script("postpone")

// Postpone gives back an unclaimed job that this worker has no room to wait for.
// The jobs behind it get their turns during the pause.
func (l *Ledger) Postpone(ctx context.Context, hold Hold, pause time.Duration) error {
	return l.run(ctx, postponeScript, hold.Ref.String(), hold.Token, pause.Seconds()).Err()
}
