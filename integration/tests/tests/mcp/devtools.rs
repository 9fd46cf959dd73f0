//! Playwright and Puppeteer, driving the agent's browser.
