module github.com/madrigal-ib/madrigal

go 1.25.0
