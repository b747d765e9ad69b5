// Package tool is what every command of ibsa starts from: its options, the host and the output.
package tool
