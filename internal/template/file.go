package template

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/cmdrule"
	"github.com/sandq/sandq/internal/textfile"
)

// The YAML file's own shapes.
type (
	file struct {
		Templates map[string]entry       `yaml:"templates"`
		Tenants   map[string]tenantEntry `yaml:"tenants"`
		// The programs' own settings, which internal/daemon reads and checks.
		Dispatcher map[string]any `yaml:"dispatcher"`
		Worker     map[string]any `yaml:"worker"`
		Dev        map[string]any `yaml:"dev"`
	}
	entry struct {
		Image       *imageEntry         `yaml:"image"`
		Images      []string            `yaml:"images"`
		Group       string              `yaml:"group"`
		Runtime     string              `yaml:"runtime"`
		Env         map[string]string   `yaml:"env"`
		User        string              `yaml:"user"`
		Workdir     string              `yaml:"workdir"`
		Languages   map[string]Language `yaml:"languages"`
		Limits      limitsEntry         `yaml:"limits"`
		BuildLimits limitsEntry         `yaml:"build_limits"`
		MaxLimits   limitsEntry         `yaml:"max_limits"`
		Pool        poolEntry           `yaml:"pool"`
		Reuse       *bool               `yaml:"reuse"`
		Warm        *bool               `yaml:"warm"`
		Preload     []string            `yaml:"preload"`

		Tenants       []string                   `yaml:"tenants"`
		Capabilities  []api.Capability           `yaml:"capabilities"`
		Paths         *pathsEntry                `yaml:"paths"`
		AllowCommands []string                   `yaml:"allow_commands"`
		AllowEnv      []string                   `yaml:"allow_env"`
		Commands      map[string]cmdrule.Command `yaml:"commands"`

		Network        *networkEntry     `yaml:"network"`
		Setup          []string          `yaml:"setup"`
		PythonPackages []string          `yaml:"python_packages"`
		SetupEnv       map[string]string `yaml:"setup_env"`
		SetupNetwork   *networkEntry     `yaml:"setup_network"`
		SetupLimits    limitsEntry       `yaml:"setup_limits"`
	}
	imageEntry struct {
		Packages     []string `yaml:"packages"`
		Tarball      string   `yaml:"tarball"`
		Reference    string   `yaml:"reference"`
		Username     string   `yaml:"username"`
		PasswordEnv  string   `yaml:"password_env"`
		PasswordFile string   `yaml:"password_file"`
	}
	limitsEntry struct {
		TimeoutS    float64 `yaml:"timeout_s"`
		CPUTimeS    float64 `yaml:"cpu_time_s"`
		CPUs        float64 `yaml:"cpus"`
		MemoryMB    int64   `yaml:"memory_mb"`
		DiskMB      int64   `yaml:"disk_mb"`
		PIDs        int64   `yaml:"pids"`
		OutputBytes int64   `yaml:"output_bytes"`
		StackMB     int64   `yaml:"stack_mb"`
	}
	poolEntry struct {
		Min     *int     `yaml:"min"`
		MaxJobs *int     `yaml:"max_jobs"`
		MaxAgeS *float64 `yaml:"max_age_s"`
	}
)

// UnmarshalYAML takes a bare string as a reference.
func (e *imageEntry) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind == yaml.ScalarNode {
		return node.Decode(&e.Reference)
	}
	type plain imageEntry
	return node.Decode((*plain)(e))
}

// File is what the YAML file says, by name.
type File struct {
	// Templates has the built-in ones too.
	Templates map[string]Template
	Tenants   map[string]Tenant
	// Path is empty if there is no file.
	Path    string
	Content []byte
}

// Load returns the templates of LoadFile.
func Load(path string) (map[string]Template, error) {
	f, err := LoadFile(path)
	if err != nil {
		return nil, err
	}
	return f.Templates, nil
}

// LoadFile reads a file. An empty path gives only the built-in templates.
func LoadFile(path string) (*File, error) {
	if path == "" {
		return file{}.resolve("", nil)
	}
	data, err := ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the templates: %w", err)
	}
	return parseFile(path, data)
}

// MaxFileBytes bounds the file, which a running dispatcher parses whenever it changes.
const MaxFileBytes = 4 << 20

// ReadFile returns a file's content.
func ReadFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, MaxFileBytes+1))
	if len(data) > MaxFileBytes {
		return nil, fmt.Errorf("%s is above the limit of %d bytes; share settings with YAML anchors", path, MaxFileBytes)
	}
	return data, err
}

func parseFile(path string, data []byte) (*File, error) {
	f, err := parse(data, filepath.Dir(path))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	f.Path, f.Content = path, data
	return f, nil
}

// parse resolves relative paths against dir.
func parse(data []byte, dir string) (*File, error) {
	root, err := readDocument(data)
	if err != nil {
		return nil, err
	}
	positions := lines{}
	var parsed file
	// Decoding first refuses runaway aliases, which the check would follow.
	decodeErr := root.Decode(&parsed)
	if _, mismatch := errors.AsType[*yaml.TypeError](decodeErr); decodeErr != nil && !mismatch {
		return nil, decodeErr
	}
	if err := positions.check(root, reflect.TypeFor[file](), ""); err != nil {
		return nil, err
	}
	if decodeErr != nil {
		return nil, decodeErr
	}
	return parsed.resolve(dir, positions)
}

func (f file) resolve(dir string, positions lines) (*File, error) {
	explain := func(kind, name string, fault *api.Error) error {
		field := strings.TrimSuffix(kind+"s."+name+"."+fault.Details.Field, ".")
		return fmt.Errorf("line %d: %s %q: %s. %s", positions.nearest(field), kind, name, fault.Message, fault.Suggestion)
	}
	entries := map[string]entry{api.DefaultTemplate: {}, Polyglot: {}}
	maps.Copy(entries, f.Templates)
	entries[Polyglot] = entries[Polyglot].following(entries[api.DefaultTemplate])
	resolved := &File{Templates: map[string]Template{}, Tenants: map[string]Tenant{}}
	var fault *api.Error
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		resolved.Templates[name], fault = entries[name].resolve(name, dir)
		if fault != nil {
			return nil, explain("template", name, fault)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(f.Tenants)) {
		resolved.Tenants[name], fault = f.Tenants[name].or(f.Tenants[AnyTenant]).resolve(name)
		if fault != nil {
			return nil, explain("tenant", name, fault)
		}
	}
	return resolved, nil
}

// readDocument returns the file's one document.
func readDocument(data []byte) (*yaml.Node, error) {
	text, err := textfile.Decode(data)
	if err != nil {
		return nil, fmt.Errorf("%w; save the file as UTF-8", err)
	}
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF) && root == nil:
			// Running on the built-in limits would hide a file that was cut short.
			return nil, errors.New("the file is empty; start it with \"templates:\"")
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, fmt.Errorf("%w; the file must be YAML in UTF-8, with plain spaces for indents and after colons", err)
		case document.Content[0].ShortTag() == "!!null":
		case root != nil:
			return nil, fmt.Errorf("line %d: a second document starts; put all templates under one \"templates\" key", document.Line)
		default:
			root = document.Content[0]
		}
	}
}
