const assert = require('node:assert')
const { parse } = require('..')

exports.parsesTo = (query, expected) => assert.deepStrictEqual(parse(query), expected)
