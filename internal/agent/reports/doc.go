// Package reports receives the SA's Reports, answers them, and removes the copies among them.
package reports
