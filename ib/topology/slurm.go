package topology

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// WriteSlurm writes a topology.conf for Slurm's topology/tree plugin. Each leaf lists its hosts. Each higher switch
// lists the switches that it is cabled to in the tier below. A host with several adapters is listed under each of their
// leaves.
//
// Switches that lead to no host are left out. Adapters that name no host are listed in a comment. If no named host is
// on a switch, WriteSlurm fails and writes nothing.
func (g *Graph) WriteSlurm(w io.Writer) error {
	switches := g.slurmSwitches()
	if len(switches) == 0 {
		return errors.New("no adapter on a switch names its host; run rdma-ndd on the hosts, or give a node-name-map")
	}
	out := bufio.NewWriter(w) // it keeps the first error for Flush
	fmt.Fprintln(out, "# topology.conf for Slurm's topology/tree plugin, from the InfiniBand cables.")
	if _, unnamed := g.Hosts(); len(unnamed) > 0 {
		fmt.Fprintln(out, "# These adapters are left out, because their descriptions name no host:")
		for _, n := range unnamed {
			place := ""
			if i := slices.IndexFunc(n.Ports, func(p *Port) bool { return p.Cable != nil }); i >= 0 {
				place = " at " + n.Ports[i].Peer().String()
			}
			fmt.Fprintf(out, "#   %v \"%v\"%s.\n", n.GUID, n, place) // a backslash at the very end would join two lines
		}
	}
	for _, s := range switches {
		key, children := "Nodes", s.hosts
		for _, child := range s.children {
			key, children = "Switches", append(children, child.name)
		}
		slices.Sort(children)
		fmt.Fprintf(out, "SwitchName=%s %s=%s\n", s.name, key, strings.Join(children, ","))
	}
	return out.Flush()
}

// A slurmSwitch is a line of the file. Slurm lets it have hosts or children, but not both.
type slurmSwitch struct {
	name     string
	hosts    []string
	children []*slurmSwitch
}

// slurmSwitches returns every child before its parents.
func (g *Graph) slurmSwitches() (all []*slurmSwitch) {
	names := g.slurmNames()
	lines := map[*Node]*slurmSwitch{} // of the tiers below the present one
	for _, tier := range g.Tiers() {
		added := map[*Node]*slurmSwitch{}
		for _, n := range tier {
			s := &slurmSwitch{name: names[n], hosts: hostsOn(n)}
			for _, child := range n.neighbours(func(far *Node) bool { return lines[far] != nil }) {
				s.children = append(s.children, lines[child])
			}
			if len(s.hosts) > 0 && len(s.children) > 0 {
				own := &slurmSwitch{name: s.name + slurmMark + "hosts", hosts: s.hosts}
				s.hosts, s.children, all = nil, append(s.children, own), append(all, own)
			}
			if len(s.hosts)+len(s.children) > 0 {
				added[n], all = s, append(all, s)
			}
		}
		maps.Copy(lines, added)
	}
	return append(all, g.slurmRoots(lines)...)
}

func hostsOn(n *Node) (hosts []string) {
	for _, adapter := range n.neighbours(func(far *Node) bool { return far.Host() != "" }) {
		hosts = append(hosts, adapter.Host())
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

// slurmRoots invents a switch above each part of the subnet that is no tree, such as two leaves with a cable between
// them. Slurm runs a job only on hosts that have one switch above them all.
func (g *Graph) slurmRoots(lines map[*Node]*slurmSwitch) (roots []*slurmSwitch) {
	hasParent := map[*slurmSwitch]bool{}
	for _, s := range lines {
		for _, child := range s.children {
			hasParent[child] = true
		}
	}
	for _, part := range g.switchParts() {
		root := &slurmSwitch{name: fmt.Sprint("root", slurmMark, len(roots))}
		for _, n := range part {
			if s := lines[n]; s != nil && !hasParent[s] {
				root.children = append(root.children, s)
			}
		}
		whole := len(root.below(map[string]bool{}, map[*slurmSwitch]bool{}))
		isAboveAll := func(top *slurmSwitch) bool {
			return len(top.below(map[string]bool{}, map[*slurmSwitch]bool{})) == whole
		}
		if whole > 0 && !slices.ContainsFunc(root.children, isAboveAll) {
			roots = append(roots, root)
		}
	}
	return roots
}

// below adds the hosts under s to a set, and returns that.
func (s *slurmSwitch) below(hosts map[string]bool, visited map[*slurmSwitch]bool) map[string]bool {
	visited[s] = true
	for _, host := range s.hosts {
		hosts[host] = true
	}
	for _, child := range s.children {
		if !visited[child] {
			child.below(hosts, visited)
		}
	}
	return hosts
}

// switchParts groups the switches that cables between switches join.
func (g *Graph) switchParts() (parts [][]*Node) {
	seen := map[*Node]bool{}
	for _, n := range g.Nodes {
		if !n.isSwitch() || seen[n] {
			continue
		}
		part := []*Node{n}
		seen[n] = true
		for i := 0; i < len(part); i++ {
			for _, far := range part[i].neighbours(func(far *Node) bool { return far.isSwitch() && !seen[far] }) {
				seen[far], part = true, append(part, far)
			}
		}
		parts = append(parts, part)
	}
	return parts
}

// slurmMark is in every name that is made up here, and in none that comes from a switch, so the two never clash.
const slurmMark = "--"

// notInSlurmNames matches whatever Slurm could take for syntax. It includes hyphens, so that a run of them becomes one.
var notInSlurmNames = regexp.MustCompile(`[^A-Za-z0-9._]+`)

// slurmNames gives each switch its own name, or its GUID where that name is empty, too long, or another switch's too.
func (g *Graph) slurmNames() map[*Node]string {
	const longest = 64 - len(slurmMark+"hosts") // Slurm allows 64
	names, uses := map[*Node]string{}, map[string]int{}
	for _, n := range g.Nodes {
		if n.isSwitch() {
			names[n] = strings.Trim(notInSlurmNames.ReplaceAllString(n.ShortName(), "-"), "-")
			uses[names[n]]++
		}
	}
	for n, name := range names {
		if name == "" || len(name) > longest || uses[name] > 1 {
			names[n] = fmt.Sprint("switch", slurmMark, n.GUID)
		}
	}
	return names
}
