// Package agent has the commands that run or inspect a port's agent: agent, status and gc.
package agent
