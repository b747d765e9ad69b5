package main

import (
	"fmt"
	"slices"
	"strings"
)

// A side is one number that a command prints in Go's benchmark format.
type side struct {
	// program is built by its entry in programs, and args are for the shell.
	program, args   string
	benchmark, unit string
}

// A goal bounds the ratio of two sides' times, from one side or the other.
type goal struct{ timesAsFast, timesTheTime float64 }

// A row compares two sides in one place. Rows that name the same command share its runs.
type row struct {
	name, work   string
	place        place
	ours, beside side
	goal         goal
}

func peer(args, benchmark string) side { return side{"peer", args, benchmark, "ns/op"} }

// goBench runs a benchmark function, or those of its parts that pattern names, and picks one result.
func goBench(program, pattern, benchtime, benchmark string) side {
	return side{program, fmt.Sprintf("-test.run '^$' -test.bench '^Benchmark%s$' -test.benchtime %s", pattern, benchtime), benchmark, "ns/op"}
}

func workload(benchmark, benchtime string) side {
	function, _, _ := strings.Cut(benchmark, "/")
	return goBench("workload", function, benchtime, benchmark)
}

func (s side) in(unit string) side {
	s.unit = unit
	return s
}

func codec(name, verb, record string) row {
	return row{
		name, verb + " " + record, host,
		goBench("sa", "Codec", "20000000x", "Codec/"+record+"/"+verb), peer("codec 5000000", verb+record), goal{timesAsFast: 3},
	}
}

func cacheHit(variant string) side {
	return goBench("sa", "PathCacheHit", "200ms", "PathCacheHit/"+variant)
}
func cacheMiss(paths string) side {
	return goBench("sa", "PathCacheGrowth", "1x", "PathCacheGrowth/"+paths).in("ns/miss")
}

func snooping(name, work, variant string, limit float64) row {
	s := goBench("snoop", "LabSnoopOverhead/"+variant, "1x", "LabSnoopOverhead/"+variant)
	return row{name, work, lab, s, s.in("plain-ns/op"), goal{timesTheTime: limit}}
}

func growth(name, work string, large, small side) row {
	return row{name, work, host, large, small, goal{timesTheTime: 2}}
}

var (
	simulatedJoin = peer("join 3000", "JoinLeave")
	restore       = workload("LabRestore", "1x")
)

var rows = []row{
	codec("codec-path-decode", "Decode", "PathRecord"),
	codec("codec-path-encode", "Encode", "PathRecord"),
	codec("codec-member-decode", "Decode", "MCMemberRecord"),
	codec("codec-member-encode", "Encode", "MCMemberRecord"),

	{"get-one", "PathRecord Get, one at a time", lab,
		workload("LabPathGet", "2000x"), peer("path 2000 1", "PathGet/window=1"), goal{timesTheTime: 1.15}},
	{"get-16", "PathRecord Get, 16 in flight", lab,
		workload("LabPathGet16", "3000x"), peer("path 3000 16", "PathGet/window=16"), goal{timesTheTime: 1.1}},
	{"create", "Create and delete a group", lab,
		workload("LabCreateAndDelete", "800x"), peer("join 800", "JoinLeave"), goal{timesTheTime: 1.4}},
	{"restore", "Restore 1,000 registrations", lab, restore, restore.in("peer-ns/op"), goal{timesTheTime: 1.5}},
	snooping("snoop-everything", "Get while snooping everything, beside not snooping", "everything", 1.5),
	snooping("snoop-failures", "Get while watching failures, beside not snooping", "failures", 1.05),

	{"held-here", "Join and Leave, held by this client", ibsim,
		workload("HeldByThisClient", "1000000x"), simulatedJoin, goal{timesAsFast: 500}},
	{"held-elsewhere", "Join and Leave, held by another process", ibsim,
		workload("HeldByAnotherProcess", "10000x"), simulatedJoin, goal{timesAsFast: 3}},
	{"native-create", "Create and delete a group, without emulation", ibsim,
		workload("SimulatedCreateAndDelete", "3000x"), simulatedJoin, goal{timesTheTime: 1.25}},
	{"hit", "Path cache hit among 10,000", ibsim,
		goBench("sa", "PathCacheHit/^10000$/^serial", "10000000x", "PathCacheHit/10000/serial"),
		peer("path 8000 1", "PathGet/window=1"), goal{timesAsFast: 2000}},
	{"hit-parallel", "Path cache hit on every processor, beside on one", host,
		cacheHit("10000/parallel"), cacheHit("10000/serial"), goal{timesTheTime: 1}},

	growth("grow-10k", "Register among 10,000, beside 1,000", workload("Registrations/10000", "1x"), workload("Registrations/1000", "1x")),
	growth("grow-100k", "Register among 100,000, beside 1,000", workload("Registrations/100000", "1x"), workload("Registrations/1000", "1x")),
	growth("grow-members", "Join and Leave among 100 processes, beside 10", workload("Members/100", "300ms"), workload("Members/10", "300ms")),
	growth("grow-miss", "Path cache miss among 100,000, beside 10,000", cacheMiss("100000"), cacheMiss("10000")),
	growth("grow-hit", "Path cache hit among 100,000, beside 10,000", cacheHit("100000/serial"), cacheHit("10000/serial")),
	growth("grow-hit-same", "The same, visiting only 10,000 of the 100,000", cacheHit("100000/tenth"), cacheHit("10000/serial")),
}

// choose returns the rows whose names start with one of prefixes, or all if there are none.
func choose(prefixes []string) ([]row, error) {
	for _, prefix := range prefixes {
		if !slices.ContainsFunc(rows, func(r row) bool { return strings.HasPrefix(r.name, prefix) }) {
			return nil, fmt.Errorf("no row starts with %q; -list names them, and flags go first", prefix)
		}
	}
	return slices.DeleteFunc(slices.Clone(rows), func(r row) bool {
		return len(prefixes) > 0 && !slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(r.name, prefix) })
	}), nil
}
