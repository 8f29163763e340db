package results

// What tests need to arrange a collision of subjects, or a wrong clock.
var (
	TokenAt             = tokenAt
	StoredOutputSubject = storedOutputSubject
)
