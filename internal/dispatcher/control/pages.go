package control

import "strconv"

// maxReadsPerPage bounds what a filter looks at, so a page may be short and still have a next.
const maxReadsPerPage = 20

// Page asks for up to Limit items of a list. Cursor is 0, or the Next of the page before.
type Page struct {
	Cursor int64
	Limit  int
}

func cursorText(next int64) string {
	if next == 0 {
		return ""
	}
	return strconv.FormatInt(next, 10)
}

// fillPage calls read until the page is full. read looks at up to limit items, and returns those that
// the filter selects. Its next is 0 after the last item.
func fillPage[T any](page Page, read func(cursor int64, limit int) (selected []T, next int64, err error)) (items []T, next string, _ error) {
	items, cursor := []T{}, page.Cursor
	for range maxReadsPerPage {
		selected, next, err := read(cursor, page.Limit-len(items))
		if err != nil {
			return nil, "", err
		}
		items, cursor = append(items, selected...), next
		if cursor == 0 || len(items) >= page.Limit {
			break
		}
	}
	return items, cursorText(cursor), nil
}
