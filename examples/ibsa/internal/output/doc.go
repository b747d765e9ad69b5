// Package output prints results, as text for people or as one JSON object a line.
package output
