package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/examples/internal/cli"
)

// parseOptions does not use package flag, which stops at the first argument and quotes a bad key in its error.
// It returns the options even with an error, for their command.
func parseOptions(args []string) (*options, error) {
	o := &options{Options: tool.Options{Given: map[string]string{}}}
	for len(args) > 0 {
		arg := args[0]
		args = args[1:]
		var err error
		switch {
		case slices.Contains([]string{"-h", "-help", "--help"}, arg), arg == "help" && (o.command == nil || len(o.Args) == 0):
			o.help = true
		case arg == "--version", arg == "-version", arg == "version" && o.command == nil:
			o.version = true
		case arg == "--": // no argument starts with a hyphen, so there is nothing to escape
		case strings.HasPrefix(arg, "-"):
			args, err = o.readFlag(strings.TrimLeft(arg, "-"), args)
		case o.command == nil:
			o.command, err = tool.Choose("command", arg, commands, func(c *command) string { return c.name })
		default:
			o.Args = append(o.Args, arg)
		}
		if err != nil {
			return o, &cli.UsageError{Err: err}
		}
	}
	return o, o.check()
}

// readFlag returns the arguments that remain.
func (o *options) readFlag(arg string, rest []string) ([]string, error) {
	name, value, joined := strings.Cut(arg, "=")
	f := flagNamed(name)
	switch {
	case f == nil:
		return nil, o.unknownFlag(name)
	case joined:
	case f.value == "":
		value = "true"
	case len(rest) > 0 && !strings.HasPrefix(rest[0], "--"):
		value, rest = rest[0], rest[1:]
	}
	if strings.TrimSpace(value) == "" {
		return nil, fmt.Errorf("%v needs a value", f)
	}
	if before, ok := o.Given[f.name]; ok && before != value && !f.repeats() {
		return nil, fmt.Errorf("%v was given twice, with different values", f)
	}
	o.Given[f.name] = value
	if err := f.bind(o)(value); err != nil {
		return nil, fmt.Errorf("%v: %w", f, err)
	}
	return rest, nil
}

// keyInFlag finds what may be a key that lacks its space: a long or hex number, a file, or any number after "key".
var keyInFlag = regexp.MustCompile(`(?is)^(.*?key)[ :_-]?(?:\d|[a-f\d]{4}|[a-f]+$|@)|^(.*?)(?:0x|@|\d[a-f\d:]{3})`)

func (o *options) unknownFlag(name string) error {
	if before := keyInFlag.FindStringSubmatch(name); before != nil {
		name = before[1] + before[2] + "..."
	}
	var names []string
	for _, f := range flags {
		if o.command == nil || o.command.takes(f.name) {
			names = append(names, f.name)
		}
	}
	typed := &flag{name: name}
	if near := cli.Closest(strings.TrimSuffix(name, "..."), names); near != "" {
		return fmt.Errorf("there is no flag %.64v; did you mean %s?", typed, strings.TrimSpace(flagNamed(near).String()+" "+flagNamed(near).value))
	}
	return fmt.Errorf("there is no flag %.64v", typed)
}

func (o *options) check() error {
	if o.help || o.version || o.command == nil {
		return nil
	}
	for _, f := range flags {
		if o.Has(f.name) && !o.command.takes(f.name) {
			return tool.UsageError("%s does not take %v", o.command.name, f)
		}
	}
	if o.command.arguments == "" && len(o.Args) > 0 {
		return tool.UsageError("%s takes only flags, and no arguments", o.command.name)
	}
	return nil
}
