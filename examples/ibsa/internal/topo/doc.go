// Package topo has the commands that work on the subnet's graph.
package topo
