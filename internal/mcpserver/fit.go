package mcpserver

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// maxReplyBytes bounds the content of a reply as JSON. The protocol's TypeScript client
// ends its connection when it has buffered 10 MiB, which may include the next message's start.
const maxReplyBytes = 9 << 20

// fitReplies keeps every tool's reply within maxReplyBytes. That includes the SDK's own
// refusals of arguments, which quote them.
func fitReplies(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		result, err := next(ctx, method, request)
		if called, ok := result.(*mcp.CallToolResult); ok && called != nil {
			called.Content = fit(called.Content, maxReplyBytes)
		}
		return result, err
	}
}

// fit cuts texts in the middle, and leaves images out, once they would take more
// than room. It says so in a few bytes more.
func fit(content []mcp.Content, room int) []mcp.Content {
	fitted, imagesLeftOut := make([]mcp.Content, 0, len(content)), 0
	for _, part := range content {
		size := 0
		switch part := part.(type) {
		case *mcp.TextContent:
			part.Text, size = fitText(part.Text, room)
		case *mcp.ImageContent:
			size = base64.StdEncoding.EncodedLen(len(part.Data))
			if size > room {
				imagesLeftOut++
				continue
			}
		}
		fitted = append(fitted, part)
		room -= size
	}
	if imagesLeftOut > 0 {
		fitted = append(fitted, &mcp.TextContent{Text: fmt.Sprintf(
			"%d of the images did not fit in this reply. Make them smaller, or save each to a file and use view_image.", imagesLeftOut)})
	}
	return fitted
}

// fitText also returns the text's size as JSON, in which one byte can take six.
func fitText(whole string, room int) (string, int) {
	const shortNote = 200 // is never cut
	for text, keep := whole, len(whole); ; text = excerpt([]byte(whole), keep, false) {
		encoded, _ := json.Marshal(text) // a string cannot fail
		if len(encoded) <= room || keep <= shortNote {
			return text, len(encoded)
		}
		keep = max(int(0.99*float64(keep)*float64(room)/float64(len(encoded))), shortNote)
	}
}
