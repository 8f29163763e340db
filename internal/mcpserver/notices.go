package mcpserver

import (
	"slices"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandq/sandq/api"
)

// notices holds what has happened to a sandbox, until a reply tells the model.
type notices struct {
	mu     sync.Mutex
	untold []string
}

func (n *notices) add(notice string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !slices.Contains(n.untold, notice) {
		n.untold = append(n.untold, notice)
	}
}

func (n *notices) take() (content []mcp.Content) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, notice := range n.untold {
		content = append(content, &mcp.TextContent{Text: notice})
	}
	n.untold = nil
	return content
}

// resetNotice explains a job's state_reset. For Python code, that may also mean that only the interpreter has died.
func resetNotice(job *api.JobRequest) string {
	if job.Code != nil {
		return "Python was restarted, so its earlier variables are gone. Background processes may be gone too. Files are kept."
	}
	return "The sandbox was restarted before this command, so earlier processes and Python variables are gone. Files are kept."
}

// replacementNotice says what a session has of the one before it.
func replacementNotice(session *api.Session) string {
	if session.RestoredFrom == nil {
		return "This sandbox is new: the files and variables of the earlier one are gone."
	}
	return "The sandbox was lost, and has been restored with its files as of " + session.RestoredFrom.UTC().Format(time.DateTime) +
		" UTC. Later changes to files are gone, and so are all processes and Python variables."
}
