package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"regexp"
	"strings"
	"time"

	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib/ibprom"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/topology"
)

const usage = `Usage: ibexporter [flags]

Serves Prometheus metrics of this host's InfiniBand ports, their agents and the path service.

  --listen ADDRESS      where to serve /metrics (default 127.0.0.1:9877; :9877 is every interface)
  --timeout TIME        the longest that gathering takes; keep it below scrape_timeout (default 8s)
  --run-dir DIR         where a port's processes meet
  --no-agents           leave the ports' agents alone
  --exclude NAMES       leave these devices or ports alone, such as mlx5_0,mlx5_1:2
  --include NAMES       export these devices or ports though they manage NVLink
  --fabric              also every port of the subnet; one host needs to do that
  --version

With --fabric:
  --port PORT           mlx5_0, mlx5_0:1 or a GUID (default: the first active port)
  --direct              find the ports by directed routes, not through the SA
  --details             also the causes of receive errors and of discards
  --node-name-map FILE  names for nodes, by GUID
  --sm-key KEY          the SA's SM_Key, or @FILE to read it from
  --m-key KEY           the nodes' M_Key, or @FILE to read it from
`

type options struct {
	help, version             bool
	listen, runDir, port      string
	exclude, include          []string
	timeout                   time.Duration
	noAgents, fabric, details bool
	discovery                 topology.Config
	names                     map[mad.GUID]string
	skippedNames              topology.SkippedLines
}

func parseOptions(args []string) (*options, error) {
	o := new(options)
	var nameMap, smKey, mKey string
	flags := flag.NewFlagSet("ibexporter", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&o.listen, "listen", "127.0.0.1:9877", "")
	flags.DurationVar(&o.timeout, "timeout", ibprom.DefaultTimeout, "")
	flags.StringVar(&o.runDir, "run-dir", "", "")
	flags.BoolVar(&o.noAgents, "no-agents", false, "")
	flags.Func("exclude", "", addNames(&o.exclude))
	flags.Func("include", "", addNames(&o.include))
	flags.BoolVar(&o.fabric, "fabric", false, "")
	flags.BoolVar(&o.version, "version", false, "")
	flags.StringVar(&o.port, "port", "", "")
	flags.BoolVar(&o.discovery.Direct, "direct", false, "")
	flags.BoolVar(&o.details, "details", false, "")
	flags.StringVar(&nameMap, "node-name-map", "", "")
	flags.StringVar(&smKey, "sm-key", "", "") // read below, since package flag would quote a bad one
	flags.StringVar(&mKey, "m-key", "", "")

	err := flags.Parse(args)
	_, _, addressErr := net.SplitHostPort(o.listen)
	switch {
	case errors.Is(err, flag.ErrHelp):
		return &options{help: true}, nil
	case err != nil:
	case flags.NArg() > 0:
		err = errors.New("it takes only flags, and no arguments")
	case addressErr != nil:
		err = fmt.Errorf("--listen: %.64q is not an address such as 127.0.0.1:9877", o.listen)
	case o.timeout <= 0:
		err = errors.New("--timeout: give more than 0")
	case !o.fabric && (o.discovery.Direct || o.details || o.port+nameMap+smKey+mKey != ""):
		err = errors.New("--port, --direct, --details, --node-name-map and the keys go with --fabric")
	default:
		err = errors.Join(readKey("--sm-key", smKey, &o.discovery.SMKey), readKey("--m-key", mKey, &o.discovery.MKey))
	}
	if err != nil {
		return nil, &cli.UsageError{Err: err}
	}
	if nameMap != "" {
		o.names, err = cli.ReadFile(nameMap, topology.ReadNames)
	}
	if errors.As(err, &o.skippedNames) {
		err = nil
	}
	return o, err
}

// portName is a device, perhaps with a port's number. It refuses a pattern, which would silently match nothing.
var portName = regexp.MustCompile(`^[\w.-]+(:\d+)?$`)

// addNames reads a flag that may be repeated, whose names are separated by commas or spaces.
func addNames(names *[]string) func(string) error {
	return func(list string) error {
		for _, name := range strings.Fields(strings.ReplaceAll(list, ",", " ")) {
			if !portName.MatchString(name) {
				return errors.New("give names such as mlx5_0 or mlx5_0:1, separated by commas")
			}
			*names = append(*names, name)
		}
		return nil
	}
}

func readKey(flag, text string, key *uint64) (err error) {
	if text == "" {
		return nil
	}
	*key, err = cli.ParseKey(text)
	if err != nil {
		return fmt.Errorf("%s: %w", flag, err)
	}
	return nil
}
