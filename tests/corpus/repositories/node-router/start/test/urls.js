'use strict'

const assert = require('node:assert')
const test = require('node:test')
const app = require('./support/app')

for (const { url, name, params } of require('./fixtures/urls.json')) {
  test(url, () => {
    assert.deepStrictEqual(app().find(url), { name, params })
  })
}
