'use strict'

const assert = require('node:assert')
const test = require('node:test')
const app = require('./support/app')

test('gives null when no route fits', () => {
  assert.strictEqual(app().find('/teams/1'), null)
})

test('takes the first route that fits', () => {
  assert.strictEqual(app().add('me', '/users/me').find('/users/me').name, 'user')
})

test('keeps a malformed escape as it is', () => {
  assert.strictEqual(app().find('/users/100%').params.name, '100%')
})
