package results

// What tests need to arrange a collision of subjects, or a wrong clock.
var (
	TokenAt             = tokenAt
	StoredOutputSubject = storedOutputSubject
)

// FlushWatch is Confirm without its hurry.
func FlushWatch(w *Watch) error { return w.link.Flush() }
